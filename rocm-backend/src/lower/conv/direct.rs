//! One launch for any convolution, however many groups it has.

use super::geometry::{area, Convolution};
use crate::error::Result;
use crate::ir::Operation;
use crate::lower::launcher::{wide, Launcher};
use candle_kernels::hip::args::{
    ConvolveArgs, FastDivmod64, CONV_CHANNELS_PER_THREAD, CONV_PIXELS_PER_THREAD,
};
use candle_kernels::hip::table::{self, Convolve};

impl Launcher<'_> {
    pub(super) fn direct_conv(&mut self, convolution: &Convolution) -> Result<()> {
        let Convolution {
            conv,
            src,
            weights,
            dst,
            ..
        } = *convolution;
        let [height, width] = convolution.windows();
        let [inputs, outputs] = convolution.group_channels();
        let (pixels, channels) = (
            CONV_PIXELS_PER_THREAD as usize,
            CONV_CHANNELS_PER_THREAD as usize,
        );
        let (form, pixels, channels) = match conv.transposed {
            true => (Convolve::Transposed, 1, 1),
            false if outputs % channels == 0 && Convolve::Wide.takes(src.dtype) => {
                (Convolve::Wide, pixels, channels)
            }
            false => (Convolve::Narrow, pixels, 1),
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
            weight_strides: wide(&convolution.weight_strides()),
        };
        self.launch(
            &self.kernel(table::CONVOLVE, form, src.dtype)?,
            threads,
            &args,
        )
    }
}
