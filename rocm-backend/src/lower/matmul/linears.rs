//! Linear layers of one input that share a launch with each other and with the ops around them.

use super::gemm_small::GemmSmallLaunch;
use super::gemv_fused::GemvFusedLaunch;
use super::group::LinearOutput;
use super::problem::MatmulProblem;
use super::select::{fusable_linear, select};
use crate::arch::{MatmulAlgo, Target};
use crate::error::Result;
use crate::lower::launcher::{Launcher, Op};
use candle_kernels::hip::args::MAX_GEMM_GROUPS;

/// A launch with all of its arguments but the addresses.
#[derive(Debug)]
pub enum LinearLaunch {
    GemvFused(Box<GemvFusedLaunch>),
    GemmSmall(Box<GemmSmallLaunch>),
}

impl LinearLaunch {
    /// `problem` is the first output's. The others differ only in `n` and `pitch`.
    pub(super) fn new(
        (algo, problem): (MatmulAlgo, MatmulProblem),
        ops: &[Op],
        outputs: &[LinearOutput],
        target: &Target,
    ) -> Self {
        match algo {
            MatmulAlgo::GemvFused => {
                Self::GemvFused(GemvFusedLaunch::new(problem, ops, outputs, target).into())
            }
            _ => Self::GemmSmall(GemmSmallLaunch::new(problem, ops, outputs).into()),
        }
    }

    /// Neighbouring outputs that take one kernel share a launch.
    pub fn all(ops: &[Op], outputs: &[LinearOutput], target: &Target) -> Vec<Self> {
        let choice = |output: &LinearOutput| {
            let problem = fusable_linear(&ops[output.matmuls[0]], target)?;
            Some((select(&problem, target, true), problem))
        };
        let kernel =
            |output: &LinearOutput| choice(output).map(|(algo, problem)| (algo, problem.quant));
        (outputs.chunk_by(|a, b| kernel(a) == kernel(b)))
            .flat_map(|alike| alike.chunks(MAX_GEMM_GROUPS as usize))
            .filter_map(|outputs| Some(Self::new(choice(&outputs[0])?, ops, outputs, target)))
            .collect()
    }
}

impl Launcher<'_> {
    #[inline]
    pub(in crate::lower) fn linears(
        &mut self,
        launch: &mut LinearLaunch,
        ops: &[Op],
    ) -> Result<()> {
        match launch {
            LinearLaunch::GemvFused(launch) => self.gemv_fused(launch, ops),
            LinearLaunch::GemmSmall(launch) => {
                self.scoped(|launcher| launcher.gemm_small(launch, ops))
            }
        }
    }
}
