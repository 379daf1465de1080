//! Failures of the GPU, and the end of the process.

use crate::{assert_error, in_child, zeros};
use candle_core::{Device, Tensor};
use std::sync::OnceLock;

/// Whichever allocation fails, the allocator's second try succeeds.
#[test]
fn one_failed_allocation_is_survived() {
    for nth in ["1", "2", "3"] {
        in_child(
            &[
                ("CANDLE_SIM_FAIL_ALLOCATION", nth),
                ("CANDLE_ROCM_ALLOCATOR", "exact"),
            ],
            0,
            "",
            || {
                let device = Device::new_rocm(0)?;
                let sum =
                    (Tensor::new(&[1f32, 2.], &device)? + Tensor::new(&[3f32, 4.], &device)?)?;
                assert_eq!(sum.to_vec1::<f32>()?, [4., 6.]);
                Ok(())
            },
        );
    }
}

/// HIP's copies are dispatches too, so this drops, in turn, uploads, ops and readbacks.
#[test]
fn a_failed_dispatch_is_an_error_and_never_stale_data() {
    for nth in ["1", "2", "3", "4", "5"] {
        in_child(&[("CANDLE_SIM_FAIL_DISPATCH", nth)], 0, "", || {
            let device = Device::new_rocm(0)?;
            let double = |value: f32| {
                let input = Tensor::new(&[value], &device)?;
                (&input + &input)?.to_vec1::<f32>()
            };
            for value in [1., 2., 3., 4., 5.] {
                match double(value) {
                    Ok(doubled) => assert_eq!(doubled, [2. * value]),
                    failure => {
                        assert_error(failure, "launch failure");
                        assert_error(device.synchronize(), "launch failure");
                        return Ok(());
                    }
                }
            }
            anyhow::bail!("the failure was never reported")
        });
    }
}

#[test]
fn exit_with_live_tensors_and_pending_work() {
    static KEPT: OnceLock<Tensor> = OnceLock::new();
    thread_local!(static LOCAL: OnceLock<Tensor> = const { OnceLock::new() });
    for _ in 0..100 {
        in_child(&[], 0, "", || {
            let kept = KEPT.get_or_init(|| zeros(1, &Device::new_rocm(0).unwrap()).unwrap());
            let pending = (0..8).try_fold(kept.clone(), |sum, _| sum + kept)?;
            LOCAL.with(|local| local.set(pending)).unwrap();
            Ok(())
        });
    }
}

/// HIP's exit code frees what its completion handlers use. This one stands for such a handler.
#[test]
fn exit_waits_for_a_handler_however_late() {
    type Handler = extern "C" fn(i64, usize) -> bool;
    extern "C" fn handler(_: i64, _: usize) -> bool {
        eprintln!("the handler ran");
        false
    }
    let late = ("CANDLE_SIM_HANDLER_DELAY", "300000");
    in_child(&[late], 0, "the handler ran", || {
        zeros(1, &Device::new_rocm(0)?)?;
        let (hsa, mut signal) = (libloading::os::unix::Library::this(), 0);
        unsafe {
            let create =
                hsa.get::<extern "C" fn(i64, u32, usize, &mut u64)>(b"hsa_signal_create")?;
            let add = hsa.get::<extern "C" fn(u64, u32, i64, Handler, usize)>(
                b"hsa_amd_signal_async_handler",
            )?;
            create(0, 0, 0, &mut signal);
            add(signal, 0, 0, handler, 0);
        }
        Ok(())
    });
}
