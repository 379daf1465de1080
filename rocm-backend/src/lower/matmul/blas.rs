//! Float matmuls through rocBLAS.

use super::batch::{for_each_batch, simplify, Operands};
use crate::error::{Error, Result};
use crate::hip::{Gemm, GemmOperand};
use crate::ir::span::{collapse, spans_of};
use crate::lower::launcher::{Launcher, View};

impl Launcher<'_> {
    pub(super) fn blas(&mut self, [dst, lhs, rhs]: Operands) -> Result<()> {
        let (rows, max_calls) = (dst.rank() - 2, self.target.tuning.matmul.max_blas_calls);
        let batch = &dst.dims[..rows];
        let calls = batch.iter().product::<usize>() / batch.iter().max().unwrap_or(&1);
        let usable = |view: &View| {
            let scattered =
                collapse(spans_of([view], rows)).len() > 1 && !view.strides[..rows].contains(&0);
            blas_layout(view).is_some() && !(scattered && calls > max_calls)
        };
        let lhs = self.copy_unless(usable(&lhs), &lhs)?;
        let rhs = self.copy_unless(usable(&rhs), &rhs)?;
        for_each_batch(simplify([&dst, &lhs, &rhs]), 1, &mut |operands| {
            self.blas_call(operands)
        })
    }

    /// For one batch dimension.
    fn blas_call(&mut self, [dst, lhs, rhs]: Operands) -> Result<()> {
        let limits = &self.target.arch.limits;
        let pitch_bytes = (dst.strides[1] * dst.dtype.size()).max(1);
        let rows = (limits.blas_bytes / pitch_bytes).clamp(1, limits.blas_side);
        for (dim, limit) in [limits.blas_batch, rows, limits.blas_side]
            .into_iter()
            .enumerate()
        {
            let size = dst.dims[dim];
            if size > limit {
                let part = size.div_ceil(size.div_ceil(limit));
                return (0..size).step_by(part).try_for_each(|start| {
                    // The left operand has no columns of the result, and the right one no rows.
                    let cut = |view: &View, has: bool| match has {
                        true => view.clone().narrowed(dim, start, part.min(size - start)),
                        false => view.clone(),
                    };
                    self.blas_call([cut(&dst, true), cut(&lhs, dim != 2), cut(&rhs, dim != 1)])
                });
            }
        }
        let unusable = || Error::invalid(self.op_name, "rocBLAS cannot take an operand's layout");
        let operand = |view: &View| {
            let (transposed, pitch) = blas_layout(view).ok_or_else(unusable)?;
            let batch_stride = view.strides[0] as i64;
            Ok(GemmOperand {
                address: view.address(),
                dtype: view.dtype,
                transposed,
                pitch,
                batch_stride,
            })
        };
        let gemm = Gemm {
            dst: operand(&dst)?,
            lhs: operand(&lhs)?,
            rhs: operand(&rhs)?,
            batch: dst.dims[0] as i32,
            m: dst.dims[1] as i32,
            n: dst.dims[2] as i32,
            k: lhs.dims[2] as i32,
        };
        // SAFETY: the operands are parts of views that the verifier found inside their buffers.
        match unsafe { self.stream.gemm(&gemm)? } {
            true => Ok(()),
            false => self.gemm([dst, lhs, rhs].map(|view| view.repeated(0, 1))),
        }
    }
}

/// Whether the matrices are transposed, and their pitch.
fn blas_layout(view: &View) -> Option<(bool, i32)> {
    let pitch = |lines: usize, along: usize| {
        let pitch = if view.dims[lines] == 1 {
            view.dims[along]
        } else {
            view.strides[lines]
        };
        let dense = view.strides[along] == 1 || view.dims[along] == 1;
        i32::try_from(pitch)
            .ok()
            .filter(|_| dense && pitch >= view.dims[along])
    };
    let (rows, columns) = (view.rank() - 2, view.rank() - 1);
    (pitch(rows, columns).map(|pitch| (false, pitch)))
        .or_else(|| Some((true, pitch(columns, rows)?)))
}
