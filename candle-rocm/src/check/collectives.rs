//! Each collective on all the GPUs, against sums and copies on the CPU.

use super::inputs::Inputs;
use crate::agreement::agree;
use crate::gpu;
use anyhow::{anyhow, Result};
use candle_core::rocm_backend::{Communicator, ReduceOp};
use candle_core::{DType, Device, Tensor};
use std::time::Duration;

pub const NAME: &str = "collectives";
const TIME_LIMIT: Duration = Duration::from_secs(60);
/// RCCL has one protocol for short messages and another for long ones.
const WIDTHS: [usize; 2] = [5, 50_001];

/// The inputs are small whole numbers, so the results are exact in every type.
pub fn compare(ranks: &[Communicator], dtype: DType) -> Result<()> {
    let mut inputs = Inputs::new(DType::U8, &Device::Cpu);
    for width in WIDTHS {
        let all = ranks.iter().map(|_| inputs.values(&[ranks.len(), width]));
        let all = &all.collect::<Result<Vec<_>, _>>()?;
        gpu::on_each(ranks, |rank| compare_or_abort(rank, all, dtype))?;
    }
    Ok(())
}

fn compare_or_abort(rank: &Communicator, all: &[Tensor], dtype: DType) -> Result<()> {
    rank.set_timeout(TIME_LIMIT);
    let results = run(rank, all, dtype).inspect_err(|error| rank.abort(&error.to_string()))?;
    for (name, found, expected) in results {
        let own = rank.rank();
        agree(&found, &expected, 0.).map_err(|error| anyhow!("{name}, rank {own}: {error}"))?;
    }
    Ok(())
}

/// Each collective's name, its result, and what that should be.
fn run(
    rank: &Communicator,
    all: &[Tensor],
    dtype: DType,
) -> Result<[(&'static str, Tensor, Tensor); 6]> {
    let (own, count) = (rank.rank(), all.len());
    let (next, previous) = ((own + 1) % count, (own + count - 1) % count);
    let x = all[own].to_dtype(dtype)?.to_device(rank.device())?;
    let stacked = Tensor::stack(all, 0)?.to_dtype(DType::F32)?;
    let (sum, most) = (stacked.sum(0)?, stacked.max(0)?);
    let (part, joined) = (sum.narrow(0, own, 1)?, Tensor::cat(all, 0)?);
    Ok([
        ("sum", rank.all_reduce(&x, ReduceOp::Sum)?, sum),
        ("maximum", rank.all_reduce(&x, ReduceOp::Max)?, most),
        ("scatter", rank.reduce_scatter(&x, 0, ReduceOp::Sum)?, part),
        ("gather", rank.all_gather(&x, 0)?, joined),
        ("broadcast", rank.broadcast(&x, 1)?, all[1].clone()),
        (
            "ring",
            rank.send_recv(&x, next, previous)?,
            all[previous].clone(),
        ),
    ])
}
