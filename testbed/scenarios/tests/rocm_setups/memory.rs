//! Running out of memory, long runs, and overruns.

use crate::{assert_error, hog, in_child, on_a_small_gpu, read, resident_kib, zeros, MIB};
use anyhow::Result;
use candle_core::backend::{BackendDevice, BackendStorage};
use candle_core::rocm_backend::LaunchConfig;
use candle_core::{DType, Device, Tensor};

const SIMULATOR_FAULT: i32 = 70;
const CACHING: (&str, &str) = ("CANDLE_ROCM_ALLOCATOR", "caching");

#[test]
fn out_of_memory_and_then_success() {
    for allocator in ["caching", "exact"] {
        in_child(
            &[
                ("CANDLE_SIM_VRAM", "96"),
                ("CANDLE_ROCM_ALLOCATOR", allocator),
            ],
            0,
            "",
            || {
                let device = Device::new_rocm(0)?;
                let held = zeros(60, &device)?;
                assert_error(
                    zeros(40, &device),
                    "out of GPU memory: 41943040 bytes asked for, 62914560 held",
                );
                drop(zeros(20, &device)?);
                // This fits only once the block just dropped has gone back to the driver.
                let larger = zeros(24, &device)?;
                for tensor in [held, larger] {
                    assert_eq!(
                        tensor
                            .narrow(0, tensor.elem_count() - 2, 2)?
                            .to_vec1::<f32>()?,
                        [0.; 2]
                    );
                }
                Ok(())
            },
        );
    }
}

#[test]
fn memory_levels_off_over_many_ops() {
    in_child(&[CACHING, ("CANDLE_SIM_NO_CHECKS", "1")], 0, "", || {
        let device = Device::new_rocm(0)?;
        let x = Tensor::new(&[[1f32, 2.], [3., 4.]], &device)?;
        // The simulator takes half a megabyte for the waves of each core, when a kernel first runs
        // long enough to use that core. This one does, so a stalled one cannot do that later.
        Tensor::ones(4 * MIB, DType::F32, &device)?
            .exp()?
            .sum_all()?
            .to_scalar::<f32>()?;
        // HIP holds megabytes more while the host is far ahead of the GPU, and gives them back.
        // That is no leak, but it would hide one.
        let after = |rounds| -> Result<_> {
            for round in 0..rounds {
                x.matmul(&x)?.neg()?.abs()?.sqrt()?.exp()?;
                if round % 100 == 0 {
                    device.synchronize()?;
                }
            }
            device.synchronize()?;
            Ok((resident_kib()?, device.as_rocm_device()?.memory_use()))
        };
        let ((early, warm), (late, end)) = (after(8_000)?, after(20_000)?);
        assert_eq!(end, warm);
        assert!(late <= early + 512, "from {early} to {late} KiB");
        Ok(())
    });
}

#[test]
fn memory_keeps_in_step_with_a_growing_cache() {
    let machine = [
        CACHING,
        ("CANDLE_SIM_NO_CHECKS", "1"),
        ("CANDLE_SIM_VRAM", "96"),
    ];
    in_child(&machine, 0, "", || {
        let device = Device::new_rocm(0)?;
        let (gpu, token) = (
            device.as_rocm_device()?,
            Tensor::ones((2, 1, 4096), DType::F32, &device)?,
        );
        let mut layers = [token.clone(), token.clone()];
        for _ in 0..200 {
            for cache in &mut layers {
                *cache = Tensor::cat(&[&*cache, &token], 1)?;
            }
            device.synchronize()?;
        }
        // Each layer's old and new tensor in segments of whole 2 MiB, one such segment for the
        // token, and idle ones up to a quarter of the GPU.
        let (usage, unit) = (gpu.memory_use(), 2 << 20);
        let segment = (usage.live / 2).next_multiple_of(unit);
        assert!(usage.peak <= 4 * segment + unit + (24 << 20), "{usage:?}");
        drop((layers, token));
        gpu.release_cached_memory()?;
        assert_eq!(gpu.memory_use().reserved, 0);
        Ok(())
    });
}

#[test]
fn an_overrun_of_a_tensor_is_caught_only_in_exact_mode() {
    let caught = "at offset 101 of the 101-byte allocation";
    for (allocator, status, says) in [("caching", 0, ""), ("exact", SIMULATOR_FAULT, caught)] {
        in_child(
            &[("CANDLE_ROCM_ALLOCATOR", allocator)],
            status,
            says,
            || {
                let gpu = candle_core::RocmDevice::new(0)?;
                let source =
                    r#"extern "C" __global__ void stray(char *at) { at[threadIdx.x] = 1; }"#;
                let func = gpu.get_or_load_custom_func("stray", "stray", source)?;
                let storage = gpu.zeros_impl(&101.into(), DType::U8)?;
                for threads in [101, 102] {
                    let config = LaunchConfig {
                        grid_dim: (1, 1, 1),
                        block_dim: (threads, 1, 1),
                        shared_mem_bytes: 0,
                    };
                    // SAFETY: the second launch is wrong on purpose, on a simulated GPU.
                    unsafe {
                        func.builder()
                            .arg(storage.as_rocm_slice::<u8>()?)
                            .launch(config)?
                    };
                    assert_eq!(storage.to_cpu_storage()?.as_slice::<u8>()?, [1; 101]);
                }
                Ok(())
            },
        );
    }
}

#[test]
fn a_small_tensor_does_not_pin_a_large_freed_segment() {
    on_a_small_gpu(|device| {
        drop(hog(40 * MIB, device)?);
        let _small = hog(MIB + 256, device)?;
        device.as_rocm_device()?.release_cached_memory()?;
        let _large = hog(41 * MIB, device)?;
        Ok(device.synchronize()?)
    });
}

/// Llama makes its mask after the scores, which here would take 16 MiB.
#[test]
fn an_upload_within_attention_leaves_it_fused() {
    on_a_small_gpu(|device| {
        const N: usize = 2056;
        // The partial results of split keys grow with the GPU's size, and are not what this counts.
        let backend = device.as_rocm_device()?.backend();
        backend.adjust_tuning(|tuning| tuning.attention.min_keys_per_split = N)?;
        // The second is a part of a large upload, which only the pending ops keep.
        for rows in [N, 4 * MIB / 32 + 1] {
            let output = {
                let x = Tensor::ones((N, 8), DType::F32, device)?;
                let keys = Tensor::from_vec(vec![1f32; rows * 8], (rows, 8), device)?;
                let scores = x.matmul(&keys.narrow(0, 0, N)?.t()?)?;
                drop(keys);
                let mask = candle_transformers::utils::build_causal_mask(N, 0, device)?;
                let lowest = Tensor::new(f32::NEG_INFINITY, device)?.broadcast_as((N, N))?;
                candle_nn::ops::softmax_last_dim(&mask.where_cond(&lowest, &scores)?)?.matmul(&x)?
            };
            assert!(read(&output)?.iter().all(|value| (value - 1.).abs() < 1e-4));
            assert!(device.as_rocm_device()?.memory_use().peak < 16 * MIB);
        }
        Ok(())
    });
}

#[test]
fn a_tensor_that_was_read_before_it_was_written_lends_its_memory_to_no_larger_one() {
    in_child(&[("CANDLE_ROCM_ALLOCATOR", "exact")], 0, "", || {
        let device = Device::new_rocm(0)?;
        let large = Tensor::from_vec(vec![1f32; 4096], 4096, &device)?;
        // SAFETY: any bits are an f32.
        let small = unsafe { Tensor::empty(4, DType::F32, &device)? };
        read(&small)?;
        small.one_set()?;
        drop(small);
        device.synchronize()?;
        assert_eq!(read(&large.neg()?)?, [-1.; 4096]);
        Ok(())
    });
}

#[test]
fn weights_that_are_cast_as_they_load_do_not_pile_up() {
    let machine = [CACHING, ("CANDLE_SIM_DRY_RUN", "1")];
    in_child(&machine, 0, "", || {
        let device = Device::new_rocm(0)?;
        let load = |_| Tensor::from_vec(vec![0f32; MIB], MIB, &device)?.to_dtype(DType::F16);
        let weights = (0..40).map(load).collect::<candle_core::Result<Vec<_>>>()?;
        device.synchronize()?;
        let peak = device.as_rocm_device()?.memory_use().peak;
        assert!(peak <= weights.len() * 2 * MIB + 3 * 4 * MIB, "{peak}");
        Ok(())
    });
}
