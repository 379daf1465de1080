//! A pass over quantized weights, or over an expert's, for each row, whatever their layout.

use super::gemv_linear;
use super::problem::{MatmulProblem, MAX_GEMV_ROWS};
use super::routed::{Routed, Q8_BLOCK};
use crate::error::Result;
use crate::ir::{DType, Size};
use crate::lower::launcher::Launcher;
use candle_kernels::hip::args::{FastDivmod64, BLOCK, QGEMV_COLUMNS};
use candle_kernels::hip::table::{self, Experts, Quantize};

const THREADS: usize = BLOCK as usize;

pub fn supports<N: Size>(problem: &MatmulProblem<N>) -> bool {
    (problem.experts.is_some() || (problem.quant.is_some() && problem.m <= MAX_GEMV_ROWS))
        && problem.summed == 1
        && problem.k.is_multiple_of(problem.dtype.vector_size())
}

impl Launcher<'_> {
    pub(super) fn qgemv(&mut self, routed: Routed) -> Result<()> {
        let (&MatmulProblem { m, n, k, dtype, .. }, mut args) = (routed.problem, routed.args);
        self.clear_unrouted_rows(&args, routed.dst)?;
        let has_experts = routed.expert_ids.is_some();
        let (kernel, unit) = match routed.problem.quant {
            None => (
                self.kernel(table::EXPERTS, Experts::Gemv, dtype)?,
                dtype.vector_size(),
            ),
            Some(quant) => {
                (args.src, args.scales) = self.convert_activations(Quantize::Q8, routed.src, k)?;
                (
                    self.kernel(table::QGEMV, quant.kernel(), DType::U8)?,
                    quant.unit_weights(),
                )
            }
        };
        let groups = n.div_ceil(QGEMV_COLUMNS as usize / if unit == 4 * Q8_BLOCK { 2 } else { 1 });
        // The same for any number of rows, so that a row's result does not depend on the others.
        let lanes = match has_experts {
            false => gemv_linear::lanes(routed.problem, &self.target.arch),
            true => self.lanes_along_depth(k / unit, m * groups, 1),
        };
        let column_tiles = (groups * lanes).div_ceil(THREADS);
        (args.lanes_shift, args.column_tiles) = (lanes.ilog2(), FastDivmod64::new(column_tiles));
        self.launch(&kernel, m * column_tiles * THREADS, &args)
    }
}
