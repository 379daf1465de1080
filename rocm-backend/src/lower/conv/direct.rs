//! One launch for any convolution, however many groups it has.

use super::geometry::{area, windows};
use crate::error::Result;
use crate::ir::{Conv, Operation};
use crate::lower::launcher::{wide, Launcher, View};
use candle_kernels::hip::args::{
    ConvolveArgs, FastDivmod64, CONV_CHANNELS_PER_THREAD, CONV_PIXELS_PER_THREAD,
};
use candle_kernels::hip::table::{self, Convolve};

impl Launcher<'_> {
    pub(super) fn direct_conv(
        &mut self,
        conv: &Conv,
        src: &View,
        weights: &View,
        dst: &View,
    ) -> Result<()> {
        let [height, width] = windows(conv, src, weights, dst);
        let (inputs, outputs) = (src.dims[1] / conv.groups, dst.dims[1] / conv.groups);
        let (pixels, channels) = (
            CONV_PIXELS_PER_THREAD as usize,
            CONV_CHANNELS_PER_THREAD as usize,
        );
        let [first, second, row, column] = [0, 1, 2, 3].map(|dim| weights.strides[dim]);
        let (form, pixels, channels) = match conv.transposed {
            true => (Convolve::Transposed, 1, 1),
            false if outputs % channels == 0 && Convolve::Wide.takes(src.dtype) => {
                (Convolve::Wide, pixels, channels)
            }
            false => (Convolve::Narrow, pixels, 1),
        };
        let weight_strides = match conv.transposed {
            true => [first * inputs, second, first, row, column],
            false => [first * outputs, first, second, row, column],
        };
        let pixel_sets = area(dst).div_ceil(pixels);
        let threads = dst.dims[0] * dst.dims[1] / channels * pixel_sets;
        let args = ConvolveArgs {
            dst: dst.address(),
            src: src.address(),
            weights: weights.address(),
            count: threads as u64,
            pixel_sets: FastDivmod64::new(pixel_sets),
            channel_sets: FastDivmod64::new(outputs / channels),
            groups: FastDivmod64::new(conv.groups),
            in_channels: inputs as u32,
            out_channels: outputs as u32,
            height,
            width,
            src_strides: wide(&src.strides),
            weight_strides: wide(&weight_strides),
        };
        self.launch(
            &self.kernel(table::CONVOLVE, form, src.dtype)?,
            threads,
            &args,
        )
    }
}
