//! Norms of long rows, in two passes that many blocks share.

use super::launcher::{Launcher, View};
use super::pointwise::pass_of;
use crate::error::Result;
use crate::ir::{DType, Expr, Normalize};
use candle_kernels::hip::args::{
    FastDivmod, Moments, MomentsArgs, RowScale, ScaleRowsArgs, BLOCK, EXPR_VECTOR_SIZE,
    MOMENTS_PER_THREAD, SCALED_VECTORS_PER_THREAD,
};
use candle_kernels::hip::table::{self, ExprAccess, MomentsStep};

impl Launcher<'_> {
    pub(super) fn long_norm(
        &mut self,
        (op, epsilon): (Normalize, f32),
        expr: &Expr,
        inputs: &[View],
        dst: &View,
    ) -> Result<()> {
        let (src, block) = (self.contiguous(&inputs[0])?, BLOCK as usize);
        let length = src.dims[src.rank() - 1];
        let rows = src.count() / length;
        // One block merges a row's parts, a thread to each.
        let splits = (self.target.arch.resident_threads() / block).div_ceil(rows);
        let splits = (splits.min(block)).min(length.div_ceil(block * MOMENTS_PER_THREAD as usize));
        let mut room = |bytes| (self.scratch(DType::U8, &[rows, bytes])).map(|view| view.address());
        let args = MomentsArgs {
            src: src.address(),
            parts: room(splits * size_of::<Moments>())?,
            scales: room(size_of::<RowScale>())?,
            length: length as u32,
            centres: (op == Normalize::LayerNorm).into(),
            epsilon,
            splits: FastDivmod::new(splits as u32),
        };
        let step = match src.is_vectorized() {
            true => MomentsStep::Vectorized,
            false => MomentsStep::Unaligned,
        };
        let kernel = self.kernel(table::MOMENTS, step, src.dtype)?;
        self.launch_blocks(&kernel, rows * splits, block, &args)?;
        if splits > 1 {
            let merge = self.kernel(table::MOMENTS, MomentsStep::Merge, DType::F32)?;
            self.launch_blocks(&merge, rows, block, &args)?;
        }

        let (pass, is_vectorized) = pass_of(expr, &[&[src.into_owned()], &inputs[1..]].concat(), dst);
        let (form, width) = match is_vectorized && length.is_multiple_of(EXPR_VECTOR_SIZE as usize) {
            true => (ExprAccess::Vectorized, EXPR_VECTOR_SIZE),
            false => (ExprAccess::Strided, 1),
        };
        let args = ScaleRowsArgs {
            scales: args.scales,
            length: FastDivmod::new(length as u32),
            pass,
        };
        let share = (width * SCALED_VECTORS_PER_THREAD) as usize;
        let kernel = self.kernel(table::SCALE_ROWS, form, DType::U8)?;
        self.launch(&kernel, dst.count().div_ceil(share), &args)
    }
}
