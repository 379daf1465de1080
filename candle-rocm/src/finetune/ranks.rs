//! Data-parallel runs: a thread for each of `--gpus`, or a process for each rank of a launcher.

use super::progress::Progress;
use crate::gpu;
use anyhow::Result;
use candle_core::rocm_backend::{Communicator, ReduceOp};
use candle_core::Tensor;
use finetune::job::Job;
use finetune::peers::Peers;
use model_files::hub::Need;
use model_files::source::locate;
use std::sync::Arc;

struct Rank(Communicator);

impl Peers for Rank {
    fn rank(&self) -> usize {
        self.0.rank()
    }

    fn count(&self) -> usize {
        self.0.world_size()
    }

    fn sum(&self, own: &Tensor) -> Result<Tensor> {
        Ok(self.0.all_reduce(own, ReduceOp::Sum)?)
    }

    fn broadcast(&self, own: &Tensor) -> Result<Tensor> {
        Ok(self.0.broadcast(own, 0)?)
    }
}

/// `connect` gives the ranks that are in this process.
pub fn run(job: &Job, connect: impl FnOnce() -> Result<Vec<Communicator>>) -> Result<()> {
    job.settings.check()?;
    // First, since a download may take longer than the ranks wait for each other.
    locate(&job.model, Need::Decoder)?;
    gpu::on_each(connect()?, |own| train(job, own)).map(drop)
}

fn train(job: &Job, communicator: Communicator) -> Result<()> {
    let rank = Arc::new(Rank(communicator));
    let (device, count) = (rank.0.device(), rank.count());
    let name = format!("{count} GPUs, the first of them {}", gpu::name(device));
    let mut progress = (rank.rank() == 0).then(|| Progress::new(job, name));
    if progress.is_some() {
        let examples = job.settings.examples_in_step();
        if examples < count {
            eprintln!("A step has work for only {examples} of the {count} GPUs. Raise --accumulate to use them all");
        }
        eprintln!("Reading the model and the data");
    }
    let outcome = job.run(device, rank.clone(), |event| {
        progress.as_mut().map_or(Ok(()), |it| it.show(event))
    });
    outcome.inspect_err(|error| rank.0.abort(&format!("{error:#}")))
}
