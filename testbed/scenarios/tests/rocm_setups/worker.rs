//! A worker whose threads serve good and bad requests on one device, with too little memory.

use crate::{assert_error, hog, on_a_small_gpu, read, MIB};
use anyhow::{ensure, Result};
use candle_core::{DType, Device, Tensor};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use std::sync::Mutex;
use std::thread;

const THREADS: u64 = 12;
const WORDS: u32 = 50;
const WIDTH: usize = 8;

struct Model {
    embeddings: Tensor,
    weights: Tensor,
}

impl Model {
    fn new(device: &Device) -> Result<Self> {
        let numbers = |rows: usize| {
            let values = (0..rows * WIDTH).map(|at| (at * at % 23) as f32 / 11. - 1.);
            Tensor::from_iter(values, device)?.reshape((rows, WIDTH))
        };
        Ok(Self {
            embeddings: numbers(WORDS as usize)?,
            weights: numbers(WIDTH)?,
        })
    }

    /// `zero` is computed from the request's large tensor, if it has one.
    fn forward(&self, ids: &[u32], layers: usize, zero: &Tensor) -> candle_core::Result<Tensor> {
        let ids = Tensor::new(ids, self.weights.device())?;
        let first = self.embeddings.index_select(&ids, 0)?.broadcast_add(zero)?;
        (0..layers).try_fold(first, |x, _| {
            let q = x.matmul(&self.weights.t()?)?.tanh()?;
            let weights = candle_nn::ops::softmax_last_dim(&(q.matmul(&x.t()?)? * 0.3)?)?;
            (weights.matmul(&x)? + &x)? * 0.5
        })
    }
}

struct Worker {
    model: Model,
    on_cpu: Model,
    /// There is room for one request's large tensor, but not for two. Each is dropped before the
    /// next is made, while the ops that use it may still be pending.
    large: Mutex<()>,
}

impl Worker {
    fn zero_from(&self, bytes: usize) -> Result<Tensor> {
        let (_turn, device) = (self.large.lock().unwrap(), self.model.weights.device());
        let large = hog(bytes, device)?;
        device.as_rocm_device()?.flush()?;
        let first = large.narrow(0, 0, 1)?;
        Ok(first.to_dtype(DType::F32)?)
    }

    fn serve(&self, rng: &mut StdRng) -> Result<()> {
        let (length, layers) = (rng.random_range(1..12), rng.random_range(1..4));
        let mut ids = Vec::from_iter((0..length).map(|_| rng.random_range(0..WORDS)));
        let (bytes, failure) = match rng.random_range(0..6) {
            0 => {
                let bad = rng.random_range(WORDS..1_000_000);
                ids[rng.random_range(0..length)] = bad;
                (4, Some(format!("invalid index {bad} ")))
            }
            1 => {
                let bytes = 50 * MIB + 256 * rng.random_range(0..10_000);
                (bytes, Some(format!("{bytes} bytes asked for")))
            }
            2 => (24 * MIB, None),
            _ => (4, None),
        };
        let output = self.model.forward(&ids, layers, &self.zero_from(bytes)?)?;
        let outcome = match rng.random() {
            true => read(&output),
            false => output.device().synchronize().and_then(|()| read(&output)),
        };
        if let Some(says) = failure {
            assert_error(outcome, &says);
            return Ok(());
        }
        let zero = Tensor::zeros(1, DType::F32, &Device::Cpu)?;
        let (got, wanted) = (outcome?, read(&self.on_cpu.forward(&ids, layers, &zero)?)?);
        ensure!(
            got.iter().zip(&wanted).all(|(a, b)| (a - b).abs() < 1e-4),
            "{got:?}, not {wanted:?}"
        );
        Ok(())
    }

    /// New threads each time, as a server that starts one for each connection has.
    fn serve_all(&self, seed: u64, requests: usize) -> Result<()> {
        let serve = |thread: u64| {
            let mut rng = StdRng::seed_from_u64(seed * THREADS + thread);
            (0..requests).try_for_each(|_| self.serve(&mut rng))
        };
        thread::scope(|scope| {
            let threads =
                Vec::from_iter((0..THREADS).map(|thread| scope.spawn(move || serve(thread))));
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().unwrap())
        })
    }
}

#[derive(Debug)]
struct Held {
    live: usize,
    reserved: usize,
    plans: usize,
    heap: usize,
}

/// What is in use, and not what is resident: with many threads, glibc's arenas take long to settle.
fn heap_bytes() -> usize {
    // SAFETY: it only reads the allocator's counts.
    let heap = unsafe { libc::mallinfo2() };
    heap.uordblks + heap.hblkhd
}

#[test]
fn each_request_gets_its_own_outcome_and_memory_levels_off() {
    on_a_small_gpu(|device| {
        let (gpu, _ballast) = (device.as_rocm_device()?, hog(20 * MIB, device)?);
        let worker = Worker {
            model: Model::new(device)?,
            on_cpu: Model::new(&Device::Cpu)?,
            large: Mutex::default(),
        };
        let after = |seeds: std::ops::Range<u64>| -> Result<_> {
            seeds
                .into_iter()
                .try_for_each(|seed| worker.serve_all(seed, 8))?;
            let reserved = gpu.memory_use().reserved;
            gpu.release_cached_memory()?;
            Ok(Held {
                live: gpu.memory_use().live,
                reserved,
                plans: gpu.counters().plans_cached as usize,
                heap: heap_bytes(),
            })
        };
        let (early, late) = (after(0..2)?, after(2..22)?);
        // A rare kind of request may first come late, and bring its plan.
        let allowed = early.heap + (late.plans - early.plans) * (64 << 10) + (512 << 10);
        let is_level = late.live == early.live
            && late.reserved <= 48 * MIB
            && late.plans <= 100
            && late.heap <= allowed;
        ensure!(is_level, "from {early:?} to {late:?}");
        Ok(())
    });
}
