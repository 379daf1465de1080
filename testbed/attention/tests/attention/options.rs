//! The op's options that imitate unfused attention, and that no public function turns on.

use crate::batched::judge;
use crate::pitfalls::inputs;
use anyhow::Result;
use candle::attention::Settings;
use candle::{DType, Storage, Tensor};
use test_support::attention::draw::{noise, DTYPES};
use test_support::attention::reference::Rules;
use test_support::gpu;

fn attend(settings: Settings, inputs: &[Tensor; 3]) -> Result<Tensor> {
    let held = inputs.each_ref().map(Tensor::storage_and_layout);
    let (result, shape) = settings.apply(held.each_ref().map(|(storage, layout)| {
        let Storage::Rocm(storage) = &**storage else {
            panic!("an input is not on the GPU")
        };
        (storage, *layout)
    }))?;
    Ok((Storage::Rocm(result), shape).into())
}

fn scaled<'a>(scale: f32) -> Settings<'a> {
    Settings {
        scale,
        ..Settings::default()
    }
}

/// Without and with a merge of partial results.
const KEY_COUNTS: [usize; 2] = [20, 300];

#[test]
fn hidden_rows_and_infinite_scores_give_nan() -> Result<()> {
    for (dtype, keys) in test_support::pairs(&DTYPES, &KEY_COUNTS) {
        let inputs = inputs(dtype, [1, 1, 4, 8], [1, 1, keys, 8])?;
        let mut mask = vec![vec![0f32; keys]; 4];
        mask[1].fill(f32::NEG_INFINITY);
        mask[2][7] = f32::INFINITY;
        mask[3][7] = f32::NAN;
        let mask = Tensor::new(mask, gpu())?;
        let settings = Settings {
            mask: Some(&mask),
            nan_if_hidden: true,
            ..scaled(1.)
        };
        let got = attend(settings, &inputs)?;
        let is_nan = got.ne(&got)?.sum(3)?.flatten_all()?;
        assert_eq!(is_nan.to_vec1::<u8>()?, [0, 8, 8, 8]);
    }
    Ok(())
}

#[test]
fn a_fill_replaces_the_masked_scores() -> Result<()> {
    for (dtype, fill_type, value) in [
        (DType::F16, DType::F16, 1.5),
        (DType::BF16, DType::F32, f32::NEG_INFINITY),
        (DType::F32, DType::F32, -2.),
    ] {
        let inputs = inputs(dtype, [1, 1, 5, 8], [1, 1, 70, 8])?;
        let mask = noise(4, DType::F32, &[1, 1, 5, 70])?
            .gt(0.)?
            .to_device(gpu())?;
        let fill = Tensor::new(&[0., value], gpu())?
            .to_dtype(fill_type)?
            .get(1)?;
        let settings = Settings {
            mask: Some(&mask),
            fill: Some(&fill),
            ..scaled(0.25)
        };
        let got = attend(settings, &inputs)?;

        // The same scores, as what a mask adds to scores of zero.
        let [q, k] = [0, 1].map(|index| inputs[index].to_dtype(DType::F32));
        let scores = (q?.matmul(&k?.t()?)? * 0.25)?;
        let scores = mask.where_cond(&Tensor::full(value, mask.shape(), gpu())?, &scores)?;
        judge(
            &Rules::plain(0., false),
            &got,
            inputs.each_ref(),
            Some(&scores),
        )?;
    }
    Ok(())
}

#[test]
fn precise_weights_leave_only_the_rounding_of_the_result() -> Result<()> {
    for (dtype, size) in test_support::pairs(&DTYPES[..2], &[64, 256]) {
        let inputs = inputs(dtype, [1, 1, 20, size], [1, 1, 70, size])?;
        let exact = attend(
            scaled(0.1),
            &inputs.each_ref().map(|x| x.to_dtype(DType::F32).unwrap()),
        )?;
        let settings = Settings {
            precise: true,
            ..scaled(0.1)
        };
        let differs = attend(settings, &inputs)?.ne(&exact.to_dtype(dtype)?)?;
        // With rounded weights, about a third would.
        let share = differs
            .to_dtype(DType::F32)?
            .mean_all()?
            .to_scalar::<f32>()?;
        assert!(share < 0.01, "{share} of the {dtype:?} results differ");
    }
    Ok(())
}
