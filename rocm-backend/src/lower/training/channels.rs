//! A batch norm's sums over each channel, and its gradient.

use crate::error::Result;
use crate::ir::{DType, Reduction};
use crate::lower::launcher::{address_of, Launcher, View};
use candle_kernels::hip::args::{
    ChannelArgs, FastDivmod, Moments, BLOCK, CHANNEL_VECTORS_PER_THREAD,
};
use candle_kernels::hip::table::{self, ChannelAccess, ChannelMerge};

const THREADS: usize = BLOCK as usize;

impl Launcher<'_> {
    /// For values that are contiguous and aligned. It gives the splits too.
    fn share_channels(&self, src: &View) -> (ChannelAccess, usize, ChannelArgs) {
        let [images, channels, pixels] = [0, 1, 2].map(|dim| src.dims[dim]);
        let (access, plane) = match src.is_vectorized() {
            true => (ChannelAccess::Vectorized, pixels / src.dtype.vector_size()),
            false => (ChannelAccess::Unaligned, pixels),
        };
        let parts = (images * plane).div_ceil(THREADS * CHANNEL_VECTORS_PER_THREAD as usize);
        // A split costs a second launch, in which one block merges a channel's parts.
        let splits = self.target.arch.resident_threads() / THREADS / channels;
        let splits = splits.min(parts / 4).clamp(1, THREADS);
        let args = ChannelArgs {
            values: src.address(),
            channels: channels as u32,
            vectors: (images * plane) as u32,
            plane: FastDivmod::new(plane as u32),
            splits: FastDivmod::new(splits as u32),
            ..ChannelArgs::default()
        };
        (access, splits, args)
    }

    pub(super) fn channel_moments(&mut self, src: &View, dst: &View) -> Result<()> {
        let (src, channels) = (self.aligned(src)?, src.dims[1]);
        let (access, splits, mut args) = self.share_channels(&src);
        let dims = [channels, splits, size_of::<Moments>()];
        let parts = self.scratch_if(splits > 1, DType::U8, &dims)?;
        (args.dst, args.parts) = (dst.address(), address_of(parts.as_ref()));
        let kernel = self.kernel(table::CHANNEL_MOMENTS, access, src.dtype)?;
        self.launch_blocks(&kernel, channels * splits, THREADS, &args)?;
        if splits > 1 {
            let merge = self.kernel(table::CHANNEL_MERGE, ChannelMerge::Moments, DType::F32)?;
            self.launch_blocks(&merge, channels, THREADS, &args)?;
        }
        Ok(())
    }

    pub(super) fn batch_norm_backward(&mut self, inputs: &[View], dst: &View) -> Result<()> {
        let (access, splits, mut args) = self.share_channels(dst);
        let addresses = [
            &mut args.values,
            &mut args.gradients,
            &mut args.means,
            &mut args.sums,
            &mut args.factors,
            &mut args.scales,
        ];
        for (at, (address, view)) in addresses.into_iter().zip(inputs).enumerate() {
            let usable = if at < 2 {
                self.aligned(view)
            } else {
                self.contiguous(view)
            };
            *address = usable?.address();
        }
        args.dst = dst.address();
        let kernel = self.kernel(table::BATCH_NORM_BACKWARD, access, dst.dtype)?;
        self.launch_blocks(&kernel, dst.dims[1] * splits, THREADS, &args)
    }

    pub(super) fn channel_sums(
        &mut self,
        [src, gradients, means]: [&View; 3],
        dst: &View,
    ) -> Result<()> {
        let (src, channels) = (self.aligned(src)?, src.dims[1]);
        let (access, splits, mut args) = self.share_channels(&src);
        let parts = self.scratch_if(splits > 1, DType::F32, &[splits, 2, channels])?;
        args.dst = parts.as_ref().unwrap_or(dst).address();
        args.gradients = self.aligned(gradients)?.address();
        args.means = self.contiguous(means)?.address();
        let kernel = self.kernel(table::CHANNEL_SUMS, access, src.dtype)?;
        self.launch_blocks(&kernel, channels * splits, THREADS, &args)?;
        parts.map_or(Ok(()), |parts| {
            self.reduce(Reduction::Sum, &parts, &dst.clone().repeated(0, 1))
        })
    }
}
