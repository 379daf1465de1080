//! GEMV of one row with linear layers, with the RMS norm before them and the ops after.

use super::group::{Groups, LinearOutput};
use super::problem::MatmulProblem;
use super::routed::Q8_BLOCK;
use crate::arch::Target;
use crate::error::Result;
use crate::ir::{DType, Kind, Size};
use crate::lower::launcher::{Launcher, Op};
use candle_kernels::hip::args::{GemvFusedArgs, BLOCK};
use candle_kernels::hip::table::{self, GemvFused};

const THREADS: usize = BLOCK as usize;
/// With the sums, a block stays under 48 KiB.
const MAX_STAGED_BYTES: usize = 45 << 10;

pub fn supports<N: Size>(problem: &MatmulProblem<N>) -> bool {
    problem.pitch.is_some()
        && problem.m == 1
        && problem.k.is_multiple_of(Q8_BLOCK)
        && staged_bytes(problem) <= MAX_STAGED_BYTES
}

/// The threads that share a row of weights. They set the order of the sums, so they depend on
/// nothing but its length. Fewer than 8 would read parts of cache lines.
pub fn lanes_for_units(units: usize) -> usize {
    1 << (units / 2).clamp(8, 32).ilog2()
}

fn staged_bytes<N: Size>(problem: &MatmulProblem<N>) -> N {
    match problem.quant {
        Some(_) => problem.k / Q8_BLOCK * (Q8_BLOCK + 2 * size_of::<f32>()),
        None => problem.k * problem.dtype.size(),
    }
}

#[derive(Debug)]
pub struct GemvFusedLaunch {
    problem: MatmulProblem,
    args: GemvFusedArgs,
    groups: Groups,
}

impl GemvFusedLaunch {
    pub fn new(
        problem: MatmulProblem,
        ops: &[Op],
        outputs: &[LinearOutput],
        target: &Target,
    ) -> Self {
        let tuning = &target.tuning.matmul;
        let unit =
            (problem.quant).map_or(problem.dtype.vector_size(), |quant| quant.unit_weights());
        // A group of threads takes two lines of weights.
        let pairs: usize = outputs
            .iter()
            .map(|output| output.lines(ops).div_ceil(2))
            .sum();
        let resident = target.arch.compute_units * tuning.gemv_blocks_per_compute_unit;
        // A thread finishes each column, and each output may end in a block that is not full.
        let wanted = (pairs.div_ceil(THREADS / 2) + outputs.len()).next_multiple_of(resident);
        let lanes = lanes_for_units(problem.k / unit);
        let block_pairs = pairs
            .div_ceil(wanted + 1 - outputs.len())
            .max(tuning.min_gemv_busy_threads.min(THREADS) / lanes);

        let mut args = GemvFusedArgs {
            dtype: problem.dtype as u32,
            k: problem.k as u32,
            lanes_shift: lanes.ilog2(),
            row_pairs_per_block: block_pairs as u32,
            ..GemvFusedArgs::default()
        };
        let groups = Groups::new(&mut args.groups, ops, outputs, |lines| {
            lines.div_ceil(2 * block_pairs)
        });
        Self {
            problem,
            args,
            groups,
        }
    }
}

impl Launcher<'_> {
    pub(super) fn gemv_fused(&mut self, launch: &mut GemvFusedLaunch, ops: &[Op]) -> Result<()> {
        let GemvFusedLaunch {
            problem,
            args,
            groups,
        } = launch;
        let kernel = match problem.quant {
            Some(quant) => self.kernel(table::QGEMV_FUSED, quant.kernel(), DType::U8)?,
            None => self.kernel(table::GEMV_FUSED, GemvFused::Weights, problem.dtype)?,
        };
        args.src = ops[0].inputs[0].address();
        if let Kind::Normalize(_, epsilon) = ops[0].kind {
            (args.gain, args.epsilon) = (ops[0].inputs[1].address(), epsilon.to_f32());
        }
        groups.set_addresses(&mut args.groups, ops);
        self.launch_sharing(&kernel, groups.blocks, THREADS, staged_bytes(problem), args)
    }
}
