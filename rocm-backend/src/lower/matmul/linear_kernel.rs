//! Which kernels the linear layers of a step take, and which of them share a launch.

use super::gemm_small::SIDE;
use super::group::LinearOutput;
use super::problem::MatmulProblem;
use super::select::fusable_linear;
use crate::arch::{MatmulAlgo, Target};
use crate::error::Result;
use crate::ir::{DType, Op, QuantType, Size, Storage};
use crate::lower::launcher::{Kernel, Launcher};
use candle_kernels::hip::args::{LinearArgs, MAX_GEMM_GROUPS};
use candle_kernels::hip::table::{self, Quantize};
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LinearKernel {
    pub algo: MatmulAlgo,
    pub quant: Option<QuantType>,
    pub dtype: DType,
    /// The most that a block takes.
    pub rows: usize,
}

/// One launch of a step.
#[derive(Clone, Debug)]
pub struct LinearChoice<N = usize> {
    pub kernel: LinearKernel,
    /// Of its first output. The others differ only in `n` and `pitch`.
    pub problem: MatmulProblem<N>,
    pub outputs: Range<usize>,
}

impl<N: Size> LinearChoice<N> {
    pub(super) fn new(algo: MatmulAlgo, problem: MatmulProblem<N>, output: usize) -> Self {
        let either = |few: usize| if problem.m <= few { few } else { 2 * few };
        let rows = match algo {
            MatmulAlgo::GemvRows => either(4),
            MatmulAlgo::GemmSmall => either(SIDE / 2),
            _ => 1,
        };
        let kernel = LinearKernel {
            algo,
            quant: problem.quant,
            dtype: problem.dtype,
            rows,
        };
        Self {
            kernel,
            problem,
            outputs: output..output + 1,
        }
    }

    /// Neighbouring outputs that take one kernel share a launch.
    pub fn all<B: Storage<Size = N>>(
        ops: &[Op<B>],
        outputs: &[LinearOutput],
        target: &Target,
    ) -> Vec<Self> {
        let mut all = Vec::<Self>::new();
        let chosen = (outputs.iter()).map(|output| fusable_linear(&ops[output.matmuls[0]], target));
        for (output, (algo, problem)) in chosen.flatten().enumerate() {
            let choice = Self::new(algo, problem, output);
            let has_room = |last: &Self| last.outputs.len() < MAX_GEMM_GROUPS as usize;
            match all.last_mut() {
                Some(last) if last.kernel == choice.kernel && has_room(last) => {
                    last.outputs.end += 1
                }
                _ => all.push(choice),
            }
        }
        all
    }
}

impl LinearKernel {
    /// The form that an earlier launch must give the activations.
    pub fn conversion(self) -> Option<Quantize> {
        match (self.algo, self.quant) {
            (MatmulAlgo::GemvRows, Some(_)) => Some(Quantize::Q8),
            (MatmulAlgo::GemmSmall, Some(_)) => Some(Quantize::F16Interleaved),
            _ => None,
        }
    }

    /// Whether each block stages the activations for itself, and so can norm them.
    pub fn stages(self) -> bool {
        matches!(self.algo, MatmulAlgo::GemvFused | MatmulAlgo::GemvExperts)
    }

    pub(super) fn load(self, launcher: &Launcher) -> Result<Kernel<LinearArgs>> {
        use table::*;
        let (of_blocks, of_floats) = match (self.algo, self.rows) {
            (MatmulAlgo::GemvFused, _) => (QGEMV_FUSED, GEMV_FUSED),
            (MatmulAlgo::GemvExperts, _) => (QGEMV_EXPERTS, GEMV_EXPERTS),
            (MatmulAlgo::GemvRows, 4) => (QGEMV_ROWS_4, GEMV_ROWS_4),
            (MatmulAlgo::GemvRows, _) => (QGEMV_ROWS_8, GEMV_ROWS_8),
            (_, SIDE) => (QGEMM_SMALL_TALL, GEMM_SMALL_TALL),
            _ => (QGEMM_SMALL_SHORT, GEMM_SMALL_SHORT),
        };
        match self.quant {
            Some(quant) => launcher.kernel(of_blocks, quant.kernel(), DType::U8),
            None => launcher.kernel(of_floats, Floats::Weights, self.dtype),
        }
    }
}
