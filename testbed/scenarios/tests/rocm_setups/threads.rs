//! What threads can and cannot do to each other, and processes to themselves.

use crate::errors::Add;
use crate::{assert_error, hog, on_a_small_gpu, on_thread, read, MIB};
use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use std::sync::Barrier;
use std::time::Duration;
use std::{fs, thread};

/// Leaves 40 MiB that only a pending op keeps.
fn pin_memory(device: &Device) -> Result<()> {
    let large = hog(40 * MIB, device)?;
    device.synchronize()?;
    Ok(large.narrow(0, 0, 4)?.to_dtype(DType::F32).map(drop)?)
}

/// By an op, and by an upload.
const CLAIMS: [fn(&Device) -> candle_core::Result<Tensor>; 2] = [
    |device| hog(40 * MIB, device),
    |device| Tensor::from_vec(vec![0u8; 40 * MIB], 40 * MIB, device),
];

fn claim(how: usize, device: &Device) -> Result<()> {
    let first = CLAIMS[how](device)?.narrow(0, 0, 1)?.to_dtype(DType::F32)?;
    assert_eq!(read(&first)?, [0.]);
    Ok(())
}

#[test]
fn pending_ops_of_any_thread_are_drained_before_memory_runs_out() {
    on_a_small_gpu(|device| {
        for how in 0..CLAIMS.len() {
            on_thread(|| pin_memory(device))?;
            claim(how, device)?;

            pin_memory(device)?;
            on_thread(|| claim(how, device))?;

            let other_device = Device::new_rocm(0)?;
            pin_memory(&other_device)?;
            claim(how, device)?;
        }
        Ok(())
    });
}

#[test]
fn only_a_need_for_the_result_changes_another_threads_fusions() {
    on_a_small_gpu(|device| {
        let gpu = device.as_rocm_device()?;
        let x = Tensor::ones((8, 16), DType::F32, device)?;
        let launches_with = |meanwhile: &dyn Fn(&Tensor)| -> Result<u64> {
            let before = gpu.counters().launches;
            let output = {
                let scores = x.matmul(&x.t()?)?;
                meanwhile(&scores);
                candle_nn::ops::softmax_last_dim(&scores)?.matmul(&x)?
            };
            assert_eq!(read(&output)?, [1.; 128]);
            Ok(gpu.counters().launches - before)
        };
        let bystander = || {
            let _ = (gpu.memory_use(), gpu.counters(), gpu.flush());
            read(&x).and_then(|_| device.synchronize()).unwrap()
        };
        assert_eq!(launches_with(&|_| on_thread(bystander))?, 1);
        let short_of_memory = || assert_error(read(&hog(63 * MIB, device).unwrap()), "out of GPU");
        assert_eq!(launches_with(&|_| on_thread(short_of_memory))?, 1);
        // The custom op takes two launches of its own.
        let custom_op = || drop(x.apply_op2_no_bwd(&x, &Add).unwrap());
        assert_eq!(launches_with(&|_| on_thread(custom_op))?, 3);
        assert_eq!(launches_with(&|_| _ = gpu.memory_use())?, 1);
        assert!(launches_with(&|scores| drop(on_thread(|| read(scores))))? > 1);
        Ok(())
    });
}

/// In clock ticks, of the threads that have this name.
fn cpu_time_of(name: &str) -> Result<Vec<u64>> {
    let mut times = Vec::new();
    for task in fs::read_dir("/proc/self/task")? {
        let stat = fs::read_to_string(task?.path().join("stat"))?;
        if let Some((_, fields)) = stat.split_once(&format!("({name}) ")) {
            times.push(
                fields
                    .split(' ')
                    .skip(11)
                    .take(2)
                    .map(|ticks| ticks.parse::<u64>().unwrap())
                    .sum(),
            );
        }
    }
    Ok(times)
}

#[test]
fn the_launch_thread_sleeps_when_there_is_no_work() {
    on_a_small_gpu(|device| {
        let x = Tensor::ones(4, DType::F32, device)?;
        read(&(0..1000).try_fold(x, |x, _| x.neg())?)?;
        thread::sleep(Duration::from_millis(100));
        let before = cpu_time_of("rocm-launch-0")?;
        thread::sleep(Duration::from_millis(500));
        assert_eq!((before.len(), &before), (1, &cpu_time_of("rocm-launch-0")?));
        Ok(())
    });
}

#[test]
fn the_child_of_a_fork_gets_errors_and_the_parent_goes_on() {
    on_a_small_gpu(|device| {
        let (ready, x) = (Barrier::new(2), Tensor::new(&[1f32, 2.], device)?);
        let pending = x.neg()?;
        thread::scope(|scope| {
            // So that locks may be held at the fork.
            scope.spawn(|| {
                ready.wait();
                (0..50).for_each(|_| drop(read(&x.rand_like(0., 1.).unwrap())));
            });
            ready.wait();
            // SAFETY: the child only makes calls that fail, and then exits. The alarm ends a hang.
            unsafe {
                let (child, mut status) = (libc::fork(), -1);
                if child == 0 {
                    libc::alarm(20);
                    let checks = || {
                        assert_error(read(&pending), "fork");
                        assert_error(x.neg(), "fork");
                        assert_error(Tensor::new(1f32, device), "fork");
                        assert_error(device.synchronize(), "fork");
                        assert_error(device.set_seed(1), "fork");
                        assert_error(Device::new_rocm(0), "fork");
                        assert_error(Device::best_rocm(), "fork");
                        device.as_rocm_device().unwrap().memory_use();
                    };
                    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(checks));
                    drop(std::ptr::read(&pending));
                    libc::_exit(outcome.is_err().into());
                }
                libc::waitpid(child, &mut status, 0);
                assert_eq!(status, 0);
            }
        });
        assert_eq!(read(&pending)?, [-1., -2.]);
        Ok(())
    });
}
