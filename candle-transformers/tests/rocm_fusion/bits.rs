//! What comparing values cannot show: the signs of zeros, and the bits of NaNs.

use crate::{device, launches, values, FLOATS};
use anyhow::Result;
use candle_core::{DType, Tensor, D};
use candle_nn::{ops, rotary_emb};
use half::{bf16, f16};

type Pattern = fn(&Tensor) -> candle_core::Result<Tensor>;

fn spelled_rms_norm(x: &Tensor) -> candle_core::Result<Tensor> {
    x.broadcast_div(&(x.sqr()?.mean_keepdim(D::Minus1)? + 1e-5)?.sqrt()?)
}

/// Each takes (2, 32), in rows whose mean is zero.
const PATTERNS: [Pattern; 9] = [
    spelled_rms_norm,
    |x| spelled_rms_norm(&x.broadcast_sub(&x.mean_keepdim(D::Minus1)?)?),
    |x| x.neg()?.affine(1., 0.),
    |x| {
        (x.neg()? * x.abs()?)?
            .to_dtype(DType::F16)?
            .to_dtype(DType::F32)
    },
    |x| x.neg()?.relu()?.minimum(x)?.maximum(&x.neg()?),
    |x| x.silu()?.tanh()?.gelu()?.gelu_erf(),
    |x| {
        x.get(0)?
            .unsqueeze(0)?
            .matmul(&x.zeros_like()?.neg()?.t()?)?
            .neg()
    },
    |x| {
        let (table, heads) = (x.narrow(1, 0, 16)?.contiguous()?, x.reshape((1, 1, 2, 32))?);
        rotary_emb::rope(&ops::rms_norm(&heads, &x.get(0)?, 1e-5)?, &table, &table)
    },
    |x| Tensor::cat(&[x.neg()?.t()?, x.t()?.contiguous()?], 1),
];

#[test]
fn zeros_keep_their_signs() -> Result<()> {
    for (number, pattern) in PATTERNS.into_iter().enumerate() {
        for dtype in FLOATS {
            let [fused, eager] = [true, false].map(|fuses| -> Result<_> {
                let x = Tensor::new(&[-0f32, 0., 2., -2.].repeat(16)[..], &device(fuses))?;
                let x = x.reshape((2, 32))?.to_dtype(dtype)?;
                let kinds = values(&pattern(&x)?)?.into_iter();
                Ok(Vec::from_iter(kinds.map(|value| {
                    (value == 0.).then(|| value.is_sign_negative())
                })))
            });
            assert_eq!(fused?, eager?, "pattern {number} in {dtype:?}");
        }
    }
    Ok(())
}

#[test]
fn copies_keep_the_bits_of_nans() -> Result<()> {
    let device = device(true);
    let copies = |x: Tensor| -> candle_core::Result<Tensor> {
        let twice = x.reshape((2, 3))?.t()?.contiguous()?.t()?.contiguous()?;
        let joined = Tensor::cat(&[twice.t()?.contiguous()?, x.reshape((3, 2))?.copy()?], 1)?;
        joined.flatten_all()
    };
    for bits in [0xffc5, 0x7f81, 0x7c01, 0xfe03] {
        let copied =
            copies(Tensor::new(&[bf16::from_bits(bits); 6], &device)?)?.to_vec1::<bf16>()?;
        assert!(copied.iter().all(|value| value.to_bits() == bits));
        let copied = copies(Tensor::new(&[f16::from_bits(bits); 6], &device)?)?.to_vec1::<f16>()?;
        assert!(copied.iter().all(|value| value.to_bits() == bits));
    }
    let (signalling, before) = (0xff80_0001, launches(&device));
    let copied =
        copies(Tensor::new(&[f32::from_bits(signalling); 6], &device)?)?.to_vec1::<f32>()?;
    assert!(copied.iter().all(|value| value.to_bits() == signalling));
    assert!(launches(&device) - before < 6, "nothing was fused");
    Ok(())
}
