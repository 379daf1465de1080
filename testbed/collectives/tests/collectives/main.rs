//! Collectives through the real RCCL. `make test-rccl` runs these on four simulated GPUs.

mod failures;
mod launch;
mod llama;
mod machines;
mod operations;
mod order;
mod processes;

use candle::rocm_backend::{Communicator, ReduceOp};
use candle::{Device, Result, Tensor};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

/// So that a hang fails its test, however slow the machine.
const PATIENCE: Duration = Duration::from_secs(120);

/// A GPU has one stream, on which two tests' collectives could wait for each other.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn connect(count: usize) -> Vec<Communicator> {
    let devices = Vec::from_iter((0..count).map(|ordinal| Device::new_rocm(ordinal).unwrap()));
    let ranks = Communicator::for_devices(&devices).unwrap();
    for rank in &ranks {
        rank.set_timeout(PATIENCE);
        // It waits for the GPU whenever it frees memory.
        (rank.device().as_rocm_device().unwrap()).set_exact_allocation(false);
    }
    ranks
}

/// Runs `work` on a thread for each rank.
fn on_each<R: Send, T: Send>(
    ranks: impl IntoIterator<Item = R>,
    work: impl Fn(R) -> T + Sync,
) -> Vec<T> {
    thread::scope(|scope| {
        let threads = ranks.into_iter().map(|rank| scope.spawn(|| work(rank)));
        let threads = Vec::from_iter(threads).into_iter();
        threads.map(|thread| thread.join().unwrap()).collect()
    })
}

/// Four times the rank's number, counted from 1.
fn own(rank: &Communicator) -> Tensor {
    Tensor::new(&[rank.rank() as f32 + 1.; 4], rank.device()).unwrap()
}

fn sum(rank: &Communicator, tensor: &Tensor) -> Result<Vec<f32>> {
    rank.all_reduce(tensor, ReduceOp::Sum)?.to_vec1()
}

#[track_caller]
fn assert_works(rank: &Communicator) {
    let total = (1..=rank.world_size()).sum::<usize>() as f32;
    assert_eq!(sum(rank, &own(rank)).unwrap(), [total; 4]);
}

#[track_caller]
fn assert_error<T>(result: Result<T>, says: &str) {
    let message = result.err().expect("an error").to_string();
    assert!(message.contains(says), "no {says:?} in: {message}");
}
