//! `moe_gemm` and `moe_gemm_gguf`.

use anyhow::{ensure, Result};
use candle::quantized::GgmlDType;
use candle::{DType, Device, Tensor};
use candle_nn::moe::{moe_gemm, moe_gemm_gguf};
use test_support::judge::refused;
use test_support::weights::{Weights, ACTIVATIONS, TYPES};
use test_support::*;

/// Experts and tokens for a pass over the weights for each slot, and for short and tall tiles.
const METHODS: [(usize, usize); 3] = [(5, 2), (4, 20), (2, 130)];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Function {
    Floats,
    Gguf,
}

/// One call's operands, on the CPU.
#[derive(Clone)]
struct Call {
    x: Tensor,
    factors: Option<Tensor>,
    /// The slots in order of expert, and the expert of each of those.
    slots: Tensor,
    experts: Tensor,
    chosen: usize,
}

impl Call {
    fn new(x: &Tensor, factors: Option<Tensor>, ids: &[u32], chosen: usize) -> Result<Self> {
        let (experts, slots) = Tensor::new(ids, &Device::Cpu)?.sort_last_dim(true)?;
        Ok(Self {
            x: x.clone(),
            factors,
            slots,
            experts,
            chosen,
        })
    }

    fn run(&self, function: Function, weights: &Weights, device: &Device) -> Result<Tensor> {
        let place = |x: &Tensor| x.to_device(device);
        let (x, slots, experts) = (place(&self.x)?, place(&self.slots)?, place(&self.experts)?);
        let factors = self.factors.as_ref().map(place).transpose()?;
        let (k, prefill) = (self.chosen, slots.elem_count() > self.chosen);
        Ok(match (function, weights.float_type()) {
            (Function::Floats, Some(float)) => {
                let weights = place(&weights.wide.to_dtype(float)?)?;
                moe_gemm(&x, &weights, &factors, &slots, &experts, k, prefill)
            }
            _ => {
                let (weights, via) = (weights.on(device)?, DType::BF16);
                moe_gemm_gguf(&x, &weights, &factors, &slots, &experts, k, prefill, via)
            }
        }?)
    }
}

/// With routing weights each slot has an input row. Without, a token's slots share one.
fn check(
    case: &mut Case,
    (function, dtype): (Function, GgmlDType),
    (experts, tokens): (usize, usize),
    weighted: bool,
) -> Result<()> {
    let (columns, depth) = case.product_shape(dtype, 300_000 / tokens.max(20), 2 * tokens);
    let weights = case.weights(dtype, &[experts, columns, depth])?;
    let (input, output) = match (function, weights.float_type()) {
        (Function::Floats, Some(float)) => (float, float),
        _ => (case.pick(&ACTIVATIONS), DType::F32),
    };
    let chosen = case.between(1, 3);
    let (slots, shared) = (tokens * chosen, if weighted { 1 } else { chosen });
    let ids = case.expert_ids(experts, slots);
    let x = case.activations(input, &[slots / shared, depth])?;
    let rows = x.wide.unsqueeze(1)?.repeat((1, shared, 1))?;
    let target = gpu().as_rocm_device()?.arch();
    let mut expected = weights.mixture(&rows.reshape((slots, depth))?, &ids, target)?;
    let mut call = Call::new(&x.cpu, None, &ids, chosen)?;
    if weighted {
        let factors = case.operand(DType::F32, &[tokens, chosen], Values::Plain)?;
        expected = expected.map(|y| y.broadcast_mul(&factors.wide.reshape((slots, 1))?))?;
        call.factors = Some(factors.cpu);
    }
    expected.check(&call.run(function, &weights, gpu())?, output)
}

#[test]
fn float_experts() {
    let variants = pairs(&pairs(&TYPES[..3], &METHODS), &[false, true]);
    for_all(&variants, 2, |case, ((dtype, method), weighted)| {
        check(case, (Function::Floats, dtype), method, weighted)
    });
}

#[test]
fn quantized_experts() {
    for_all(&pairs(&TYPES, &METHODS), 1, |case, (dtype, method)| {
        let weighted = case.one_in(2);
        check(case, (Function::Gguf, dtype), method, weighted)
    });
}

const BOTH: [(Function, GgmlDType); 2] = [
    (Function::Floats, GgmlDType::F32),
    (Function::Gguf, GgmlDType::Q4K),
];

#[test]
fn an_id_out_of_range_is_reported_once() {
    let device = own_gpu();
    let variants = pairs(&BOTH, &pairs(&[2, 40], &["expert", "token"]));
    for_all(&variants, 2, |case, ((function, dtype), (slots, kind))| {
        let weights = case.weights(dtype, &[3, 5, 256])?;
        let x = case.activations(DType::F32, &[slots, 256])?;
        let ids = case.expert_ids(3, slots);
        let factors = Tensor::ones((slots, 1), DType::F32, &Device::Cpu)?;
        let good = Call::new(&x.cpu, Some(factors), &ids, 1)?;
        let mut call = good.clone();
        let (list, limit) = match kind {
            "expert" => (&mut call.experts, 3),
            _ => (&mut call.slots, slots as u32),
        };
        let (mut values, bad) = (list.to_vec1::<u32>()?, case.pick(&[limit, u32::MAX]));
        values[case.between(0, slots - 1)] = bad;
        *list = Tensor::new(values, &Device::Cpu)?;

        call.run(function, &weights, &device)?;
        let error = device.synchronize().err().map(|error| error.to_string());
        let says = format!("moe ({kind} ids) on ROCm got the invalid index {bad}");
        ensure!(
            error.as_ref().is_some_and(|error| error.contains(&says)),
            "{error:?}"
        );
        let got = good.run(function, &weights, &device)?;
        let target = device.as_rocm_device()?.arch();
        weights
            .mixture(&x.wide, &ids, target)?
            .check(&got, DType::F32)
    });
}

#[test]
fn operands_that_do_not_fit_are_refused() {
    for_all(&BOTH, 1, |case, (function, dtype)| {
        let weights = case.weights(dtype, &[3, 5, 256])?;
        let ones = |dims: [usize; 2]| Tensor::ones(&dims, DType::F32, &Device::Cpu);
        let good = Call::new(&ones([2, 256])?, None, &[0, 1, 2, 0], 2)?;
        ensure!(good.run(function, &weights, gpu())?.dims() == [4, 5]);
        let mut calls = [(); 8].map(|()| good.clone());
        calls[0].x = ones([2, 512])?;
        calls[1].x = good.x.to_dtype(DType::F64)?;
        calls[2].chosen = 3;
        calls[3].chosen = usize::MAX;
        calls[4].slots = good.slots.narrow(0, 0, 3)?;
        calls[5].experts = good.experts.to_dtype(DType::U8)?;
        calls[6].factors = Some(ones([2, 2])?);
        (calls[7].x, calls[7].factors) = (ones([4, 256])?, Some(ones([2, 1])?));
        let each_row = "for each output row";
        let causes = [
            "weights",
            "does not take f64",
            each_row,
            "outside its storage",
            each_row,
            "ids must be u32",
            each_row,
            each_row,
        ];
        for (call, cause) in calls.iter().zip(causes) {
            refused(call.run(function, &weights, gpu()), cause)?;
        }
        Ok(())
    });
}

#[test]
fn weights_on_the_cpu_are_refused() {
    for_all(&[GgmlDType::F32], 1, |case, dtype| {
        let weights = case.weights(dtype, &[1, 5, 32])?.on(&Device::Cpu)?;
        let x = Tensor::ones((1, 32), DType::F32, gpu())?;
        let ids = Tensor::zeros(1, DType::U32, gpu())?;
        let floats = weights.dequantize(&Device::Cpu)?;
        refused(
            moe_gemm(&x, &floats, &None, &ids, &ids, 1, false),
            "is on Cpu",
        )?;
        let via = DType::F16;
        refused(
            moe_gemm_gguf(&x, &weights, &None, &ids, &ids, 1, false, via),
            "the weights are not",
        )
    });
}

#[test]
fn a_row_that_no_slot_names_is_zeros() -> Result<()> {
    let device = &own_gpu();
    for prefill in [false, true] {
        let x = Tensor::ones((2, 32), DType::F16, device)?;
        let weights = Tensor::ones((1, 8, 32), DType::F16, device)?;
        let ids = Tensor::zeros(2, DType::U32, device)?;
        // Its memory is free for the result to take.
        Tensor::full(half::f16::from_f32(7.), (2, 8), device)?
            .contiguous()?
            .to_vec2::<half::f16>()?;
        let rows = moe_gemm(&x, &weights, &None, &ids, &ids, 1, prefill)?;
        assert_eq!(
            rows.to_dtype(DType::F32)?.to_vec2::<f32>()?,
            [[32.; 8], [0.; 8]]
        );
    }
    Ok(())
}
