//! Matmuls of floats in any layout.

use super::batch::{for_each_batch, Operands};
use super::problem::MAX_GEMV_ROWS;
use crate::arch::{Arch, MatmulAlgo};
use crate::error::Result;
use crate::ir::DType;
use crate::lower::launcher::{Launcher, Op, View};

/// Attention's weights over thousands of keys are subnormal in f16, and some matrix cores take
/// those for zero. So there a matmul is done in f32 if it may be with attention's values: a batch
/// of matrices that are neither shared nor transposed.
pub fn needs_f32(op: &Op, arch: &Arch) -> bool {
    let (rhs, dst, last) = (&op.inputs[1], &op.output, op.output.rank() - 1);
    arch.flushes_subnormal_halves
        && rhs.dtype == DType::F16
        && rhs.strides[last] == 1
        && rhs.strides[..last - 1].iter().any(|&stride| stride != 0)
        && dst.dims[last - 1].min(dst.dims[last]) > MAX_GEMV_ROWS
}

impl Launcher<'_> {
    /// For simplified operands, and one of `Gemv`, `Gemm` and `Blas`.
    pub(super) fn float_matmul(&mut self, algo: MatmulAlgo, operands: Operands) -> Result<()> {
        let [dst, lhs, rhs] = operands;
        let (rows, columns) = (dst.rank() - 2, dst.rank() - 1);
        let operands = match algo {
            MatmulAlgo::Blas => return self.blas([dst, lhs, rhs]),
            // The kernel takes few rows, so few columns are done as the transposed matmul.
            MatmulAlgo::Gemv if dst.dims[columns] < dst.dims[rows] => {
                [dst, rhs, lhs].map(|view| view.transposed(rows, columns))
            }
            _ => [dst, lhs, rhs],
        };
        for_each_batch(operands, 2, &mut |operands| match algo {
            MatmulAlgo::Gemv => self.scoped(|launcher| launcher.gemv(operands)),
            _ => self.gemm(operands),
        })
    }

    pub(super) fn matmul_in_f32(&mut self, lhs: &View, rhs: &View, dst: &View) -> Result<()> {
        let wide_rhs = self.scratch(DType::F32, &rhs.dims)?;
        let sums = self.scratch(DType::F32, &dst.dims)?;
        self.scoped(|launcher| launcher.cast(rhs, &wide_rhs))?;
        let (dim, max_elements) = (
            dst.rank() - 2,
            self.target.tuning.general.scratch_bytes / DType::F32.size(),
        );
        let rows = dst.dims[dim];
        let step = (max_elements / (lhs.count() / rows)).max(1);
        for start in (0..rows).step_by(step) {
            let part = |view: &View| view.clone().narrowed(dim, start, step.min(rows - start));
            self.scoped(|launcher| {
                let wide_lhs = launcher.scratch(DType::F32, &part(lhs).dims)?;
                launcher.cast(&part(lhs), &wide_lhs)?;
                launcher.matmul(&wide_lhs, &wide_rhs, &part(&sums))
            })?;
        }
        self.cast(&sums, dst)
    }

    /// With (n, k) weights, and through f32 where a matmul cannot store the type of `dst`.
    pub(super) fn float_linear(&mut self, src: &View, weights: &View, dst: &View) -> Result<()> {
        let weights = weights.clone().transposed(0, 1);
        if dst.dtype == src.dtype || dst.dtype == DType::F32 {
            return self.matmul(src, &weights, dst);
        }
        let sums = self.scratch(DType::F32, &dst.dims)?;
        let rounded = self.scratch(dst.dtype, &dst.dims)?;
        self.matmul(src, &weights, &sums)?;
        self.cast(&sums, &rounded)?;
        self.copy(&rounded, dst)
    }
}
