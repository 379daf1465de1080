//! Several GPUs, and GPUs that rocBLAS does not serve.

use crate::{assert_error, assert_right_product, in_child};
use anyhow::Result;
use candle_core::rocm_backend::{Communicator, Rendezvous};
use candle_core::{DType, Device, Tensor};
use std::thread;

fn two_gpus(body: impl FnOnce(&[Device; 2]) -> Result<()>) {
    in_child(&[("CANDLE_SIM_ARCH", "gfx1100,gfx90a")], 0, "", || {
        body(&[Device::new_rocm(0)?, Device::new_rocm(1)?])
    });
}

#[test]
fn two_gpus_each_run_their_own_code() {
    two_gpus(|devices| {
        for (device, target) in devices.iter().zip(["gfx1100", "gfx90a"]) {
            assert_eq!(device.as_rocm_device()?.arch(), target);
            let rows =
                Tensor::new(&[[1f32, 2.], [3., 4.], [5., 6.]], device)?.to_dtype(DType::BF16)?;
            let picked = rows.index_select(&Tensor::new(&[2u32, 0], device)?, 0)?;
            assert_eq!(
                picked.to_dtype(DType::F32)?.to_vec2::<f32>()?,
                [[5., 6.], [1., 2.]]
            );
            assert_right_product(device, 33, DType::F32)?;
        }
        assert_error(Device::new_rocm(2), "HIP lists 2");
        Ok(())
    });
}

/// Only the ROCm of `make test-rccl` has it.
#[test]
fn with_no_rccl_a_communicator_fails_at_once_and_the_gpus_still_work() {
    two_gpus(|devices| {
        let says = "cannot load RCCL: no librccl.so.1 in";
        assert_error(Communicator::for_devices(devices), says);
        let rendezvous = Rendezvous::new(1, 2, "127.0.0.1", 1)?;
        assert_error(Communicator::join(&devices[1], &rendezvous), says);
        assert_right_product(&devices[0], 5, DType::F32)
    });
}

#[test]
fn a_launchers_variables_are_named_when_they_are_wrong() {
    in_child(&[], 0, "", || {
        let right = [
            ("RANK", "0"),
            ("LOCAL_RANK", " 0 "),
            ("WORLD_SIZE", "2"),
            ("MASTER_ADDR", "127.0.0.1"),
            ("MASTER_PORT", "1"),
            ("CANDLE_ROCM_RCCL_TIMEOUT", "inf"),
        ];
        for (variable, value, says) in [
            ("RANK", "", "RANK is not set"),
            ("RANK", "-1", "RANK is \"-1\", but must be a number"),
            ("RANK", "2", "rank 2 is not below the world size"),
            ("LOCAL_RANK", "3", "no ROCm device 3"),
            ("WORLD_SIZE", "99999999999", "from 1 to 1024 ranks"),
            ("MASTER_ADDR", " ", "MASTER_ADDR is not set"),
            ("MASTER_PORT", "65536", "must be a port"),
            ("CANDLE_ROCM_RCCL_TIMEOUT", "nan", "seconds above zero"),
            ("CANDLE_ROCM_RCCL_TIMEOUT", "0", "seconds above zero"),
        ] {
            for (variable, value) in right.into_iter().chain([(variable, value)]) {
                std::env::set_var(variable, value);
            }
            assert_error(Communicator::from_env(), says);
        }
        Ok(())
    });
}

#[test]
fn tensors_move_between_gpus() {
    two_gpus(|[first, second]| {
        let source = Tensor::arange(0u32, 262_144, first)?;
        let moved = source.to_device(second)?;
        assert!(moved.device().same_device(second));
        assert!((&moved + &moved)?
            .to_device(first)?
            .to_vec1::<u32>()?
            .into_iter()
            .eq((0..524_288).step_by(2)));
        assert_error(&source + &moved, "device mismatch");
        Ok(())
    });
}

/// The simulator stops a kernel that touches the other GPU's memory.
#[test]
fn worker_threads_reach_the_right_gpu() {
    two_gpus(|devices| {
        let work = |first: usize| -> Result<Tensor> {
            for turn in first..first + 20 {
                let values = Tensor::new(&[turn as f32, 1.], &devices[turn % 2])?;
                assert_eq!(
                    (&values + &values)?.to_vec1::<f32>()?,
                    [2. * turn as f32, 2.]
                );
            }
            Ok(Tensor::new(&[first as f32], &devices[1])?)
        };
        thread::scope(|scope| {
            let workers = [0, 1, 2, 3].map(|first| scope.spawn(move || work(first)));
            for (first, worker) in workers.into_iter().enumerate() {
                let left_behind = worker.join().unwrap()?;
                assert_eq!(
                    (&left_behind + &left_behind)?.to_vec1::<f32>()?,
                    [2. * first as f32]
                );
            }
            Ok(())
        })
    });
}

/// rocBLAS has no library for the integrated GPU, and has crashed merely for finding one.
#[test]
fn an_integrated_gpu_beside_a_card() {
    for (gpus, integrated) in [("gfx1036,gfx1100", "0"), ("gfx1100,gfx1036", "1")] {
        in_child(
            &[
                ("CANDLE_SIM_ARCH", gpus),
                ("CANDLE_SIM_INTEGRATED", integrated),
            ],
            0,
            "",
            || {
                assert_eq!(Device::best_rocm()?.as_rocm_device()?.arch(), "gfx1100");
                for (rank, target) in [(0, "gfx1100"), (1, "gfx1036")] {
                    let device = Device::cuda_if_available(rank)?;
                    assert!(device.as_rocm_device()?.arch() == target && !device.is_cuda());
                }
                assert!(Device::cuda_if_available(2).is_err());
                assert_error(Device::new_cuda(0), "call Device::new_rocm");
                for ordinal in 0..2 {
                    let device = Device::new_rocm(ordinal)?;
                    let gpu = device.as_rocm_device()?;
                    assert_eq!(
                        rocm_backend::probe::gpus()?[ordinal].integrated,
                        gpu.arch() == "gfx1036"
                    );
                    assert_right_product(&device, 33, DType::F32)?;
                    assert_eq!(gpu.counters().blas_calls > 0, gpu.arch() == "gfx1100");
                }
                Ok(())
            },
        );
    }
}

#[test]
fn a_gpu_that_rocblas_does_not_serve() {
    in_child(&[("CANDLE_SIM_ARCH", "gfx1032")], 0, "gfx1032", || {
        let device = Device::new_rocm(0)?;
        assert_right_product(&device, 64, DType::F16)?;
        assert_eq!(device.as_rocm_device()?.counters().blas_calls, 0);
        Ok(())
    });
}

#[test]
fn a_model_split_across_two() {
    two_gpus(|gpus| {
        let cpu = &Device::Cpu;
        let weights = [(); 4].map(|()| Tensor::randn(0f32, 0.2, (24, 24), cpu).unwrap());
        let input = Tensor::randn(0f32, 1., (10, 24), cpu)?;
        let forward = |devices: [&Device; 4]| {
            let mut layers = weights.iter().zip(devices);
            let output = layers.try_fold(input.clone(), |x, (weights, device)| {
                let x = x.to_device(device)?;
                x.matmul(&weights.to_device(device)?)?.tanh()? + x
            });
            output?.to_device(cpu)
        };
        let errors = (forward([0, 0, 1, 1].map(|gpu| &gpus[gpu]))? - forward([cpu; 4])?)?;
        assert!(errors
            .flatten_all()?
            .to_vec1::<f32>()?
            .iter()
            .all(|error| error.abs() < 1e-4));
        Ok(())
    });
}

/// Each queue keeps some GPUs from idling. HIP makes one of its own, for its null stream.
#[test]
fn all_devices_on_a_gpu_share_one_queue() {
    in_child(
        &[("CANDLE_SIM_STATS", "1")],
        0,
        "hardware queues: 1\n",
        || (0..3).try_for_each(|_| assert_right_product(&Device::new_rocm(0)?, 33, DType::F32)),
    );
}
