//! Convolutions. Dense float ones are matrix products over patches, made in parts of bounded
//! size. The rest take one launch of a direct kernel, however many groups they have.

use super::joint::{collapse, spans_of};
use super::{parts, wide, Launcher};
use crate::{Convolution, Operation, Result, View};
use candle_kernels::hip::args::{
    ConvWindow, ConvolveArgs, FastDivmod, FastDivmod64, Im2colArgs, CONV_CHANNELS_PER_THREAD,
    CONV_PIXELS_PER_THREAD,
};
use candle_kernels::hip::table::{self, Col2im, Convolve, Im2col};

/// Rows of patches start on packet boundaries.
const PITCH_UNIT: usize = 8;

fn windows(conv: &Convolution, src: &View, weights: &View, dst: &View) -> [ConvWindow; 2] {
    [0, 1].map(|axis| ConvWindow {
        input: src.dims[2 + axis] as u32,
        output: FastDivmod::new(dst.dims[2 + axis] as u32),
        taps: weights.dims[2 + axis] as u32,
        stride: FastDivmod::new(conv.stride[axis] as u32),
        padding: conv.padding[axis] as u32,
        dilation: conv.dilation[axis] as u32,
    })
}

fn area(view: &View) -> usize {
    view.dims[2] * view.dims[3]
}

/// As (batch, channel, pixel), if its planes allow it.
fn as_pixels(view: &View) -> Option<View> {
    let stride = match collapse(spans_of([view], 4).skip(2))[..] {
        [] => 1,
        [pixels] => pixels.strides[0],
        _ => return None,
    };
    let dims = [view.dims[0], view.dims[1], area(view)];
    Some(view.restrided(&dims, &[view.strides[0], view.strides[1], stride]))
}

impl Launcher<'_> {
    pub(super) fn convolve(
        &mut self,
        conv: &Convolution,
        src: &View,
        weights: &View,
        dst: &View,
    ) -> Result<()> {
        if conv.groups == 1 && Col2im::Patches.takes(src.dtype) {
            let (element, least_patches) = match conv.transposed {
                true => (src.dtype.accumulator(), area(weights) * area(src)),
                false => (src.dtype, src.dims[1] * area(weights) * PITCH_UNIT),
            };
            // How many of the smallest useful parts the scratch memory holds.
            let room = self.limits.scratch_bytes / element.size() / least_patches;
            match (room, conv.transposed) {
                (0, _) => {}
                (_, true) => return self.multiply_and_fold(conv, src, weights, dst, room),
                (_, false) => {
                    return self.unfold_and_multiply(conv, src, weights, dst, room * PITCH_UNIT)
                }
            }
        }
        self.convolve_directly(conv, src, weights, dst)
    }

    /// The scratch memory holds the patches of `room` pixels.
    fn unfold_and_multiply(
        &mut self,
        conv: &Convolution,
        src: &View,
        weights: &View,
        dst: &View,
        room: usize,
    ) -> Result<()> {
        let [height, width] = windows(conv, src, weights, dst);
        let (batch, channels, pixels) = (src.dims[0], src.dims[1], area(dst));
        let depth = channels * area(weights);
        let weights = self
            .contiguous(weights)?
            .reshaped(&[weights.dims[0], depth]);
        let dst = dst.reshaped(&[batch, dst.dims[1], pixels]);
        let is_pointwise = depth == channels && conv.stride == [1, 1] && conv.padding == [0, 0];
        if let Some(src) = as_pixels(src).filter(|view| is_pointwise && view.dims[2] == pixels) {
            return self.matmul(&weights.repeated(0, batch), &src, &dst);
        }

        let kernel = self.kernel(table::IM2COL, Im2col::Patches, src.dtype.bits())?;
        let pixels_a_thread = src.dtype.vector_size().min(CONV_PIXELS_PER_THREAD as usize);
        let most_images = (room / pixels.next_multiple_of(PITCH_UNIT)).max(1);
        for (first_image, images) in parts(batch, most_images, 1) {
            for (first_pixel, pixels) in parts(pixels, room, PITCH_UNIT) {
                let pitch = pixels.next_multiple_of(PITCH_UNIT);
                let patches = self.scratch(src.dtype, &[images, depth, pitch]);
                let threads = images * channels * height.taps as usize * pitch / pixels_a_thread;
                let args = Im2colArgs {
                    image: src.clone().narrowed(0, first_image, images).address()?,
                    patches: patches.address()?,
                    count: threads as u64,
                    pixel_sets: FastDivmod64::new(pitch / pixels_a_thread),
                    tap_rows: FastDivmod64::new(height.taps as usize),
                    channels: FastDivmod64::new(channels),
                    first_pixel: first_pixel as u32,
                    pitch: pitch as u32,
                    height,
                    width,
                    image_strides: wide(&src.strides),
                };
                self.launch(&kernel, threads, &args)?;
                let part =
                    dst.clone()
                        .narrowed(0, first_image, images)
                        .narrowed(2, first_pixel, pixels);
                self.matmul(
                    &weights.clone().repeated(0, images),
                    &patches.narrowed(2, 0, pixels),
                    &part,
                )?;
            }
        }
        Ok(())
    }

    /// The scratch memory holds the patches of `room` output planes.
    fn multiply_and_fold(
        &mut self,
        conv: &Convolution,
        src: &View,
        weights: &View,
        dst: &View,
        room: usize,
    ) -> Result<()> {
        let [height, width] = windows(conv, src, weights, dst);
        let (batch, outputs, taps, pitch) = (dst.dims[0], dst.dims[1], area(weights), area(src));
        let weights = self
            .contiguous(weights)?
            .reshaped(&[src.dims[1], outputs * taps])
            .transposed(0, 1);
        let src = match as_pixels(src) {
            Some(pixels) => pixels,
            None => self.contiguous(src)?.reshaped(&[batch, src.dims[1], pitch]),
        };
        let kernel = self.kernel(table::COL2IM, Col2im::Patches, src.dtype)?;
        for (first_image, images) in parts(batch, (room / outputs).max(1), 1) {
            for (first_channel, channels) in parts(outputs, room, 1) {
                let patches =
                    self.scratch(src.dtype.accumulator(), &[images, channels * taps, pitch]);
                let weights = weights
                    .clone()
                    .narrowed(0, first_channel * taps, channels * taps);
                self.matmul(
                    &weights.repeated(0, images),
                    &src.clone().narrowed(0, first_image, images),
                    &patches,
                )?;
                let part = dst.clone().narrowed(0, first_image, images).narrowed(
                    1,
                    first_channel,
                    channels,
                );
                let args = Im2colArgs {
                    image: part.address()?,
                    patches: patches.address()?,
                    count: part.count() as u64,
                    pixel_sets: FastDivmod64::new(area(dst)),
                    channels: FastDivmod64::new(channels),
                    pitch: pitch as u32,
                    height,
                    width,
                    image_strides: wide(&dst.strides),
                    ..Im2colArgs::default()
                };
                self.launch(&kernel, part.count(), &args)?;
            }
        }
        Ok(())
    }

    fn convolve_directly(
        &mut self,
        conv: &Convolution,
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
            dst: dst.address()?,
            src: src.address()?,
            weights: weights.address()?,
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
