//! The gradients of a convolution's weights, and of max pooling.

use crate::error::Result;
use crate::ir::{Conv, DType, Operation, Reduction};
use crate::lower::conv::Convolution;
use crate::lower::launcher::{Launcher, View};
use crate::lower::resample::pooling_windows;
use candle_kernels::hip::args::{
    ConvBackwardArgs, FastDivmod, FastDivmod64, PoolBackwardArgs, BLOCK, CONV_BACKWARD_COLUMNS,
    CONV_BACKWARD_DIRECT_TAPS, CONV_BACKWARD_RUN, RESAMPLE_PLANES_PER_THREAD,
};
use candle_kernels::hip::table::{self, ConvBackward, ConvBackwardDirect, MaxPoolBackward};

const THREADS: usize = BLOCK as usize;
const TILE_MAPS: usize = 64;
/// With fewer weights in a group, a tile would be nearly all padding.
const MIN_TILED_WEIGHTS: usize = 256;
/// Splits are multiples of this many positions, which is whole trips of the GEMM's loop.
const SPLIT_UNIT: usize = 64;

impl Launcher<'_> {
    pub(super) fn conv_weights_backward(
        &mut self,
        conv: &Conv,
        image: &View,
        features: &View,
        dst: &View,
    ) -> Result<()> {
        let (image, features) = (self.contiguous(image)?, self.contiguous(features)?);
        let forward = Convolution {
            conv,
            src: &image,
            weights: dst,
            dst: &features,
            epilogue: None,
        };
        let ([height, width], [channels, maps]) = (forward.windows(), forward.group_channels());
        let kernel = [dst.dims[2], dst.dims[3]];
        let (taps, pixels) = (kernel[0] * kernel[1], features.dims[2] * features.dims[3]);
        let positions = features.dims[0] * pixels;

        // A tile keeps each tap's place in 16 bits.
        let is_near = (0..2).all(|axis| kernel[axis] * conv.dilation[axis] <= u16::MAX.into());
        let is_tiled = is_near
            && maps * channels * taps >= MIN_TILED_WEIGHTS
            && ConvBackward::Maps64.takes(dst.dtype);
        let row_parts = kernel[1].div_ceil(CONV_BACKWARD_DIRECT_TAPS as usize);
        let (launched, map_tiles, column_tiles, blocks_per_unit) = if is_tiled {
            let is_tall = maps.div_ceil(TILE_MAPS) % 2 == 0;
            let is_aligned = features
                .reshaped(&[features.count() / pixels, pixels])
                .is_vectorized();
            let tile = ConvBackward::ALL[usize::from(is_tall) + 2 * usize::from(!is_aligned)];
            let columns = channels.next_multiple_of(CONV_BACKWARD_RUN as usize) * taps;
            (
                self.kernel(table::CONV_BACKWARD, tile, dst.dtype)?,
                maps.div_ceil(TILE_MAPS << usize::from(is_tall)),
                columns.div_ceil(CONV_BACKWARD_COLUMNS as usize),
                2,
            )
        } else {
            let direct = ConvBackwardDirect::Taps;
            let direct = self.kernel(table::CONV_BACKWARD_DIRECT, direct, dst.dtype)?;
            (direct, maps, channels * kernel[0] * row_parts, 16)
        };
        let (blocks, sums) = (
            conv.groups * map_tiles * column_tiles,
            dst.dtype.accumulator(),
        );
        let room = self.target.tuning.general.scratch_bytes / (dst.count() * sums.size());
        let slots = self.target.arch.compute_units * blocks_per_unit;
        let per_split = positions_per_split(positions, blocks, slots, room);
        let splits = positions.div_ceil(per_split);

        let is_last = splits == 1 && sums == dst.dtype;
        let parts = self.scratch_if(!is_last, sums, &[splits, dst.count()])?;
        let args = ConvBackwardArgs {
            dst: parts.as_ref().unwrap_or(dst).address(),
            features: features.address(),
            image: image.address(),
            image_strides: [&features, &image].map(|view| (view.count() / view.dims[0]) as u32),
            height,
            width,
            kernel: kernel.map(|size| FastDivmod::new(size as u32)),
            pixels: FastDivmod::new(pixels as u32),
            positions: positions as u32,
            positions_per_split: per_split as u32,
            maps: maps as u32,
            channels: channels as u32,
            taps: FastDivmod::new(taps as u32),
            groups: FastDivmod::new(conv.groups as u32),
            map_tiles: FastDivmod::new(map_tiles as u32),
            column_tiles: FastDivmod::new(column_tiles as u32),
            row_parts: FastDivmod::new(row_parts as u32),
        };
        self.launch_blocks(&launched, splits * blocks, THREADS, &args)?;
        let whole = dst.reshaped(&[1, dst.count()]);
        match parts {
            Some(parts) if splits == 1 => self.cast(&parts, &whole),
            Some(parts) => self.reduce(Reduction::Sum, &parts, &whole),
            None => Ok(()),
        }
    }

    pub(super) fn max_pool_backward(
        &mut self,
        [window, stride]: [[usize; 2]; 2],
        image: &View,
        gradients: &View,
        dst: &View,
    ) -> Result<()> {
        let [height, width] = pooling_windows(image, gradients, window, stride);
        let planes = dst.dims[0] * dst.dims[1];
        let mut args = PoolBackwardArgs {
            dst: dst.address(),
            image: self.contiguous(image)?.address(),
            winners: self.scratch(DType::U32, &gradients.dims)?.address(),
            gradients: self.contiguous(gradients)?.address(),
            planes: planes as u64,
            columns: FastDivmod::new(dst.dims[3] as u32),
            height,
            width,
            ..PoolBackwardArgs::default()
        };
        for (step, written) in [
            (MaxPoolBackward::Winners, gradients),
            (MaxPoolBackward::Pixels, dst),
        ] {
            let pixels = written.count() / planes;
            args.pixels = FastDivmod64::new(pixels);
            let threads = planes.div_ceil(RESAMPLE_PLANES_PER_THREAD as usize) * pixels;
            self.launch(
                &self.kernel(table::MAX_POOL_BACKWARD, step, dst.dtype)?,
                threads,
                &args,
            )?;
        }
        Ok(())
    }
}

/// How many positions each block takes, when there are `tiles` of them for each split and `slots`
/// run at a time. Storing a tile and adding it up costs about as much as 256 positions.
fn positions_per_split(positions: usize, tiles: usize, slots: usize, max_splits: usize) -> usize {
    let max_splits = (2 * slots).div_ceil(tiles).min(max_splits).max(1);
    let lengths =
        (1..=max_splits).map(|splits| positions.div_ceil(splits).next_multiple_of(SPLIT_UNIT));
    let time =
        |&length: &usize| (tiles * positions.div_ceil(length)).div_ceil(slots) * (length + 256);
    lengths.min_by_key(time).unwrap_or(positions)
}
