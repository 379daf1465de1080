//! Errors belong to results: whoever reads a failed one hears of it, and nobody else does.

use crate::{assert_error, in_child, on_a_small_gpu, on_thread, read, MIB};
use candle_core::backend::{BackendDevice, BackendStorage};
use candle_core::rocm_backend::LaunchConfig;
use candle_core::{
    CpuStorage, CustomOp2, DType, Device, InplaceOp2, Layout, Result, RocmStorage, Shape, Storage,
    Tensor, Var,
};

const BAD_ID: &str = "invalid index 9";
const NO_MEMORY: &str = "out of GPU memory";

/// Two elements, for which the GPU finds an id out of range.
fn bad_lookup(device: &Device) -> Result<Tensor> {
    good(device)?.index_select(&Tensor::new(&[9u32, 0], device)?, 0)
}

/// Two elements of a tensor that runs out of memory when it starts.
fn doomed(device: &Device) -> Result<Tensor> {
    Tensor::zeros(64 * MIB, DType::F32, device)?.narrow(0, 0, 2)
}

fn good(device: &Device) -> Result<Tensor> {
    Tensor::new(&[1f32, 2.], device)
}

type Make = fn(&Device) -> Result<Tensor>;
const FAILURES: [(Make, &str); 2] = [(bad_lookup, BAD_ID), (doomed, NO_MEMORY)];

/// So many ops that the first have started before the last is recorded.
fn layers(x: Tensor) -> Result<Tensor> {
    (0..400).try_fold(x, |x, _| x.affine(1., 0.))
}

#[test]
fn a_failure_reaches_every_reader_every_time_and_nobody_else() {
    on_a_small_gpu(|device| {
        for (make, says) in FAILURES {
            let (shared, bad) = (good(device)?, layers(make(device)?)?);
            let (bad, fine) = ((&bad * &shared)?, shared.sqr()?);
            assert_eq!(on_thread(|| read(&fine))?, [1., 4.]);
            on_thread(|| device.synchronize())?;
            for _ in 0..2 {
                assert_error(on_thread(|| read(&bad)), says);
            }
            // Another thread's reading does not take it from this one's `synchronize`.
            assert_error(device.synchronize(), says);
            device.synchronize()?;
            assert_error(read(&bad), says);
            assert_error(read(&bad.sum_all()?), says);
            assert_eq!(read(&shared)?, [1., 2.]);
            device.synchronize()?;
        }
        Ok(())
    });
}

#[test]
fn no_route_gives_numbers() {
    let gpus = [
        ("CANDLE_SIM_ARCH", "gfx1100,gfx1100"),
        ("CANDLE_SIM_VRAM", "64"),
    ];
    in_child(&gpus, 0, "", || {
        let [device, twin, other] = [0, 0, 1].map(|ordinal| Device::new_rocm(ordinal).unwrap());
        for (make, says) in FAILURES {
            let bad = || make(&device)?.neg();
            let long = bad()?.broadcast_as((2000, 2))?;
            for text in [
                format!("{}", bad()?),
                format!("{:?}", bad()?),
                format!("{long}"),
            ] {
                assert!(text.contains(says), "{text}");
            }
            assert_error(bad()?.get(1)?.to_scalar::<f32>(), says);
            assert_error(
                bad()?
                    .narrow(0, 0, 0)?
                    .contiguous()?
                    .exp()?
                    .to_vec1::<f32>(),
                says,
            );
            assert_error(bad()?.to_device(&other), says);
            assert_error(read(&bad()?.to_device(&twin)?), says);
            assert_error(read(&bad()?.copy()?), says);
            assert_error(pointer_of(&bad()?), says);
            let ones = Tensor::ones(4, DType::F32, &device)?;
            assert_error(read(&ones.slice_scatter0(&bad()?, 1)?), says);
            assert_error(read(&Tensor::cat(&[&ones, &bad()?], 0)?), says);
            assert_error(read(&Tensor::cat(&[&bad()?, &ones], 0)?), says);
            assert_eq!(read(&ones)?, [1.; 4]);
        }
        Ok(())
    });
}

fn pointer_of(tensor: &Tensor) -> Result<*mut f32> {
    match &*tensor.storage_and_layout().0 {
        Storage::Rocm(storage) => storage.as_rocm_slice()?.device_ptr(),
        _ => unreachable!(),
    }
}

#[test]
fn a_request_that_fails_twice_leaves_nothing_for_the_next() {
    on_a_small_gpu(|device| {
        for (make, says) in FAILURES {
            assert_error(read(&(make(device)? * make(device)?)?), says);
            assert_eq!(read(&good(device)?)?, [1., 2.]);
            device.synchronize()?;
        }
        Ok(())
    });
}

#[test]
fn ops_that_share_a_launch_keep_their_own_outcomes() {
    on_a_small_gpu(|device| {
        for (make, says) in FAILURES {
            let (bad, fine) = (make(device)?, good(device)?);
            device.as_rocm_device()?.flush()?;
            let (bad, fine) = (bad.neg()?, fine.neg()?);
            assert_eq!(read(&fine)?, [-1., -2.]);
            assert_error(read(&bad), says);
        }
        Ok(())
    });
}

#[test]
fn an_update_that_cannot_run_keeps_its_target_and_one_that_ran_on_a_bad_id_fails_it() {
    on_a_small_gpu(|device| {
        let cache = Tensor::cat(&[good(device)?, good(device)?], 0)?;
        cache.slice_set(&doomed(device)?, 0, 0)?;
        assert_error(device.synchronize(), NO_MEMORY);
        assert_eq!(read(&cache)?, [1., 2., 1., 2.]);

        // It is the same whether or not the host has heard of the id by then.
        for waits in [false, true] {
            let (bad, before) = (bad_lookup(device)?, cache.neg()?);
            if waits {
                assert_error(device.synchronize(), BAD_ID);
            }
            cache.slice_set(&bad, 0, 0)?;
            cache.slice_set(&good(device)?, 0, 2)?;
            assert_error(read(&cache), BAD_ID);
            read(&before)?;
            cache.one_set()?;
            assert_eq!(read(&cache)?, [1.; 4]);
        }
        Ok(())
    });
}

#[test]
fn what_a_thread_computes_from_an_update_that_it_missed_fails_until_it_has_heard() {
    on_a_small_gpu(|device| {
        for layers_between in [false, true] {
            let cache = good(device)?;
            cache.slice_set(&doomed(device)?.narrow(0, 0, 1)?, 0, 1)?;
            if layers_between {
                layers(good(device)?)?;
            }
            let (logits, in_custom_op) = (cache.neg()?, cache.apply_op2_no_bwd(&cache, &Add));
            assert_error(read(&logits), NO_MEMORY);
            assert_error(in_custom_op, NO_MEMORY);
            assert_eq!(read(&cache.neg()?)?, [-1., -2.]);
            device.synchronize()?;

            cache.slice_set(&doomed(device)?, 0, 0)?;
            assert_eq!(on_thread(|| read(&cache.neg()?))?, [-1., -2.]);
            cache.one_set()?;
            device.as_rocm_device()?.flush()?;
            assert_eq!(read(&cache.neg()?)?, [-1., -1.]);
            assert_error(device.synchronize(), NO_MEMORY);
        }
        Ok(())
    });
}

#[test]
fn fusion_does_not_change_which_results_an_update_fails() {
    on_a_small_gpu(|device| {
        let cache = Tensor::new(&[1f32, 2., 3., 4.], device)?;
        let before = {
            let squares = cache.narrow(0, 0, 2)?.sqr()?;
            cache.slice_set(&bad_lookup(device)?, 0, 2)?;
            squares.neg()?
        };
        assert_eq!(read(&before)?, [-1., -4.]);

        let square = Tensor::new(&[[1f32, 2.], [3., 4.]], device)?;
        let variable = Var::from_tensor(&cache.reshape((2, 2))?)?;
        assert_error(read(&variable), BAD_ID);
        variable.set(&square.neg()?.t()?)?;
        assert_eq!(read(&variable)?, [-1., -3., -2., -4.]);
        Ok(())
    });
}

#[test]
fn more_checks_than_there_are_fault_cells() {
    on_a_small_gpu(|device| {
        let (table, ids) = (good(device)?, Tensor::new(&[1u32, 0], device)?);
        let look_up = |x: Tensor| (0..2200).try_fold(x, |x, _| x.index_select(&ids, 0));
        let (bad, fine) = (look_up(bad_lookup(device)?)?, look_up(table)?);
        assert_eq!(read(&fine)?, [1., 2.]);
        assert_error(read(&bad), BAD_ID);
        Ok(())
    });
}

/// Adds its operands in a kernel of its own.
pub struct Add;

impl Add {
    fn launch(sum: &RocmStorage, operands: [&RocmStorage; 2]) -> Result<()> {
        let source = r#"extern "C" __global__ void add(float *sum, float *a, float *b) {
            sum[threadIdx.x] = a[threadIdx.x] + b[threadIdx.x];
        }"#;
        let func = sum.device().get_or_load_custom_func("add", "add", source)?;
        let mut launch = func.builder();
        for storage in [sum].into_iter().chain(operands) {
            launch.arg(storage.as_rocm_slice::<f32>()?);
        }
        let config = LaunchConfig {
            grid_dim: (1, 1, 1),
            block_dim: (2, 1, 1),
            shared_mem_bytes: 0,
        };
        // SAFETY: each storage has two elements or more.
        unsafe { launch.launch(config) }
    }
}

impl CustomOp2 for Add {
    fn name(&self) -> &'static str {
        "add"
    }

    fn cpu_fwd(
        &self,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        unimplemented!()
    }

    fn rocm_fwd(
        &self,
        a: &RocmStorage,
        layout: &Layout,
        b: &RocmStorage,
        _: &Layout,
    ) -> Result<(RocmStorage, Shape)> {
        let sum = a.device().zeros_impl(layout.shape(), DType::F32)?;
        Self::launch(&sum, [a, b]).map(|()| (sum, layout.shape().clone()))
    }
}

impl InplaceOp2 for Add {
    fn name(&self) -> &'static str {
        "add in place"
    }

    fn cpu_fwd(&self, _: &mut CpuStorage, _: &Layout, _: &CpuStorage, _: &Layout) -> Result<()> {
        unimplemented!()
    }

    fn rocm_fwd(&self, a: &mut RocmStorage, _: &Layout, b: &RocmStorage, _: &Layout) -> Result<()> {
        Self::launch(a, [a, b])
    }
}

#[test]
fn a_custom_ops_result_fails_with_its_inputs_and_its_other_inputs_do_not() {
    on_a_small_gpu(|device| {
        let (weights, target) = (good(device)?, good(device)?);
        let sum = weights.apply_op2_no_bwd(&bad_lookup(device)?, &Add)?;
        target.inplace_op2(&bad_lookup(device)?, &Add)?;
        assert_error(read(&sum.neg()?), BAD_ID);
        assert_error(read(&target), BAD_ID);
        assert_error(weights.apply_op2_no_bwd(&doomed(device)?, &Add), NO_MEMORY);

        let checked = weights.index_select(&Tensor::new(&[1u32, 0], device)?, 0)?;
        assert_eq!(read(&weights.apply_op2_no_bwd(&checked, &Add)?)?, [3., 3.]);
        Ok(device.synchronize()?)
    });
}

#[test]
fn without_fusion_a_bad_id_still_belongs_to_its_result() {
    on_a_small_gpu(|device| {
        device.as_rocm_device()?.set_fusion(false);
        assert_error(doomed(device), NO_MEMORY);
        let bad = bad_lookup(device)?.neg()?;
        assert_eq!(read(&good(device)?.neg()?)?, [-1., -2.]);
        assert_error(read(&bad), BAD_ID);
        Ok(device.synchronize()?)
    });
}
