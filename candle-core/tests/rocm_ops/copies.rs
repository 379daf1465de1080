//! Copies and fills.

use anyhow::{bail, ensure, Result};
use candle_core::scalar::Scalar;
use candle_core::{CpuStorage, DType, Device, Storage, Tensor};
use test_support::judge::{elements, equal};
use test_support::*;

#[test]
fn strided_copies() {
    for_all(&DTYPES, 15, |case, dtype| {
        let dims = case.dims(0);
        let x = case.operand(dtype, &dims, Values::Extreme)?;
        equal(&x.gpu.force_contiguous()?, dtype, &x.wide)?;
        equal(&x.gpu.copy()?, dtype, &x.wide)
    });
}

#[test]
fn transposes_of_whole_and_partial_tiles() {
    for_all(&DTYPES, 4, |case, dtype| {
        let dims = [case.between(1, 3), case.size(140), case.size(270)];
        let x = case.dense_operand(dtype, &dims, Values::Plain)?;
        equal(&x.gpu.t()?.contiguous()?, dtype, &x.wide.t()?)
    });
}

#[test]
fn overlapping_windows() {
    for_all(&DTYPES, 1, |case, dtype| {
        let x = case.operand(dtype, &[3, 70], Values::Plain)?;
        let (size, step) = (case.size(33), case.between(1, 4));
        let got = x.gpu.unfold(1, size, step)?.force_contiguous()?;
        equal(&got, dtype, &x.wide.unfold(1, size, step)?)
    });
}

#[test]
fn cat() {
    for_all(&DTYPES, 6, |case, dtype| {
        let mut dims = case.filled_dims(1);
        let axis = case.axis(&dims);
        case.note(format!("along {axis}"));
        let longest = dims[axis];
        let (mut parts, mut references) = (Vec::new(), Vec::new());
        for _ in 0..case.between(2, 3) {
            let part = case.operand(dtype, &dims, Values::Plain)?;
            parts.push(part.gpu);
            references.push(part.wide);
            dims[axis] = case.pick(&[0, 1, longest / 2, longest, longest]);
        }
        equal(
            &Tensor::cat(&parts, axis)?,
            dtype,
            &Tensor::cat(&references, axis)?,
        )
    });
}

#[test]
fn slice_set() {
    for_all(&DTYPES, 3, |case, dtype| {
        let mut dims = case.filled_dims(1);
        let target = case.dense_operand(dtype, &dims, Values::Plain)?;
        let axis = case.axis(&dims);
        let start = case.between(0, dims[axis] - 1);
        dims[axis] = case.between(1, dims[axis] - start);
        case.note(format!("along {axis} from {start}"));
        let source = case.dense_operand(dtype, &dims, Values::Plain)?;
        target.gpu.slice_set(&source.gpu, axis, start)?;
        target.wide.slice_set(&source.wide, axis, start)?;
        equal(&target.gpu, dtype, &target.wide)
    });
}

#[test]
fn const_set_writes_the_view_and_nothing_else() {
    for_all(&DTYPES, 6, |case, dtype| {
        let dims = case.dims(0);
        let view = case.view(&dims);
        let flat = case.values(dtype, view.flat_len() + 16, Values::Plain)?;
        let on_gpu = flat.to_device(gpu())?;
        let target = view.of(&on_gpu)?;
        case.note(format!("{:?}", target.layout()));
        target.const_set(Scalar::one(dtype))?;

        let mut want = elements::<f64>(&flat)?;
        for place in target.strided_index().take(target.elem_count()) {
            want[place] = 1.;
        }
        equal(&on_gpu, dtype, &Tensor::new(want, &Device::Cpu)?)
    });
}

#[test]
fn fills() {
    for_all(&DTYPES, 3, |case, dtype| {
        let dims = case.dims(0);
        let ones = Tensor::ones(&dims[..], DType::U8, &Device::Cpu)?;
        equal(&Tensor::ones(&dims[..], dtype, gpu())?, dtype, &ones)?;
        // Likely in the memory that the ones have just left.
        equal(
            &Tensor::zeros(&dims[..], dtype, gpu())?,
            dtype,
            &ones.zeros_like()?,
        )
    });
}

#[test]
fn fills_keep_every_bit_of_the_value() -> Result<()> {
    let value = i64::MAX - 2;
    let want = Tensor::new(&[value; 37], &Device::Cpu)?;
    equal(&Tensor::full(value, 37, gpu())?, DType::I64, &want)
}

#[test]
fn storage_only_types_load_and_copy() {
    use DType::{F4, F6E2M3, F6E3M2, F8E8M0};
    for_all(&[F4, F6E2M3, F6E3M2, F8E8M0], 2, |case, dtype| {
        let count = case.size(5000);
        let bytes: Vec<u8> = elements(&case.values(DType::U8, count, Values::Wild)?)?;
        let loaded = Tensor::from_raw_buffer(&bytes, dtype, &[count], gpu())?;
        let back = loaded.copy()?.to_device(&Device::Cpu)?;
        ensure!(back.dtype() == dtype, "came back as {:?}", back.dtype());
        let (storage, _) = back.storage_and_layout();
        let Storage::Cpu(
            CpuStorage::F4(got)
            | CpuStorage::F6E2M3(got)
            | CpuStorage::F6E3M2(got)
            | CpuStorage::F8E8M0(got),
        ) = &*storage
        else {
            bail!("came back in another type's storage");
        };
        ensure!(*got == bytes, "the bytes changed");
        Ok(())
    });
}
