//! Compares a GPU's result with the CPU's.

use anyhow::{ensure, Result};
use candle_core::{DType, Device, Tensor};

pub fn agree(found: &Tensor, expected: &Tensor, tolerance: f64) -> Result<()> {
    ensure!(
        found.dims() == expected.dims(),
        "the shape is {:?}, and the CPU's {:?}",
        found.dims(),
        expected.dims()
    );
    let elements = |x: &Tensor| {
        x.to_device(&Device::Cpu)?
            .to_dtype(DType::F64)?
            .flatten_all()?
            .to_vec1::<f64>()
    };
    let (found, expected) = (elements(found)?, elements(expected)?);
    let bound = tolerance
        * expected
            .iter()
            .fold(0f64, |largest, value| largest.max(value.abs()));
    for (at, (found, expected)) in found.iter().zip(&expected).enumerate() {
        ensure!(
            (found - expected).abs() <= bound,
            "element {at} is {found}, and the CPU's {expected}"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrong_values_nans_and_shapes_are_found() -> Result<()> {
        let of = |values: &[f32]| Tensor::new(values, &Device::Cpu);
        let expected = of(&[1., 100.])?;
        agree(&of(&[1.05, 100.])?, &expected, 1e-3)?;
        for wrong in [&[1.2, 100.][..], &[f32::NAN, 100.], &[1.]] {
            assert!(agree(&of(wrong)?, &expected, 1e-3).is_err(), "{wrong:?}");
        }
        Ok(())
    }
}
