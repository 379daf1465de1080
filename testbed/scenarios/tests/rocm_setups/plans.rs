//! Plans and allocations over a long run. No kernel runs, so a model may have real sizes.

use crate::in_child;
use candle_core::quantized::GgmlDType;
use candle_core::{DType, Device, Tensor, Var};
use candle_nn::{AdamW, Optimizer};
use candle_transformers::models::quantized_llama::ModelWeights;
use synthetic_gguf::{model_file, Decoder};

const DRY_RUN: [(&str, &str); 3] = [
    ("CANDLE_SIM_DRY_RUN", "1"),
    ("CANDLE_SIM_NO_CHECKS", "1"),
    ("CANDLE_ROCM_ALLOCATOR", "caching"),
];

#[test]
fn plans_and_allocations_grow_with_the_logarithm_of_the_length() {
    const LAYERS: usize = 3;
    in_child(&DRY_RUN, 0, "", || {
        // Each cache grows by 16 KiB for each token, as Llama 2 7B's do.
        let sizes = Decoder {
            tokens: 4096,
            layers: LAYERS,
            width: 4096,
            hidden: 64,
            vocabulary: 16,
            heads: 32,
            key_heads: 32,
            head_width: 128,
        };
        let device = Device::new_rocm(0)?;
        let (content, mut file) = model_file("llama", &sizes, GgmlDType::Q4_0)?;
        let mut model = ModelWeights::from_gguf(content, &mut file, &device)?;
        let mut cost_of = |positions: std::ops::Range<usize>| -> anyhow::Result<_> {
            let before = device.as_rocm_device()?.counters();
            for position in positions {
                model
                    .forward(&Tensor::new(&[[1u32]], &device)?, position)?
                    .to_vec2::<f32>()?;
            }
            let after = device.as_rocm_device()?.counters();
            assert!(after.plan_hits > before.plan_hits);
            Ok((
                after.plans_compiled - before.plans_compiled,
                after.driver_allocations - before.driver_allocations,
            ))
        };
        let (plans, _) = cost_of(0..250)?;
        assert!(plans <= 100, "{plans} plans");
        for doubling in [250..500, 500..1000, 1000..2000, 2000..4000] {
            // The caches and one more pair outgrow their blocks up to four times in a doubling.
            let (plans, allocations) = cost_of(doubling.clone())?;
            let is_flat = plans <= 4 && allocations <= 4 * 2 * (LAYERS as u64 + 1);
            assert!(
                is_flat,
                "{plans} plans and {allocations} allocations for {doubling:?}"
            );
        }
        Ok(())
    });
}

#[test]
fn training_steps_after_the_first_few_compile_no_plan() {
    in_child(&DRY_RUN, 0, "", || {
        let device = Device::new_rocm(0)?;
        let layers =
            Vec::from_iter((0..12).map(|_| Var::zeros((24, 24), DType::F32, &device).unwrap()));
        let mut optimizer = AdamW::new_lr(layers.clone(), 1e-3)?;
        let mut compiled_after = |steps: usize| -> anyhow::Result<_> {
            for _ in 0..steps {
                let x = Tensor::randn(0f32, 1., (5, 24), &device)?;
                let y = layers
                    .iter()
                    .try_fold(x, |x, layer| x.matmul(layer)?.gelu())?;
                let loss = y.sqr()?.mean_all()?;
                optimizer.backward_step(&loss)?;
                loss.to_scalar::<f32>()?;
            }
            Ok(device.as_rocm_device()?.counters().plans_compiled)
        };
        assert_eq!(compiled_after(3)?, compiled_after(20)?);
        Ok(())
    });
}
