//! The means and factors that normalize long rows, which many blocks share.

use super::launcher::{address_of, Launcher, View};
use crate::error::Result;
use crate::ir::{DType, Normalize};
use candle_kernels::hip::args::{FastDivmod, Moments, MomentsArgs, BLOCK, MOMENTS_PER_THREAD};
use candle_kernels::hip::table::{self, MomentsStep};

impl Launcher<'_> {
    pub(super) fn moments(
        &mut self,
        op: Normalize,
        epsilon: f32,
        src: &View,
        dst: &View,
    ) -> Result<()> {
        let (src, block) = (self.contiguous(src)?, BLOCK as usize);
        let (rows, length) = (dst.dims[0], src.dims[src.rank() - 1]);
        // One block merges a row's parts, a thread to each.
        let splits = (self.target.arch.resident_threads() / block).div_ceil(rows);
        let splits = (splits.min(block)).min(length.div_ceil(block * MOMENTS_PER_THREAD as usize));
        let parts =
            self.scratch_if(splits > 1, DType::U8, &[rows, splits, size_of::<Moments>()])?;
        let args = MomentsArgs {
            src: src.address(),
            parts: address_of(parts.as_ref()),
            scales: dst.address(),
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
        Ok(())
    }
}
