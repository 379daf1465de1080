//! Dense float convolutions as matmuls over patches, which are made in parts of bounded size.

use super::geometry::{area, Convolution};
use crate::arch::Tuning;
use crate::error::Result;
use crate::ir::span::{collapse, spans_of};
use crate::ir::Operation;
use crate::lower::launcher::{parts, wide, Launcher, View};
use candle_kernels::hip::args::{FastDivmod64, Im2colArgs, CONV_PIXELS_PER_THREAD};
use candle_kernels::hip::table::{self, Col2im, Im2col};

/// Rows of patches start on the boundaries of vectors.
const PITCH_UNIT: usize = 8;

pub fn supports(convolution: &Convolution, tuning: &Tuning) -> bool {
    convolution.conv.groups == 1
        && Col2im::Patches.takes(convolution.src.dtype)
        && room(convolution, tuning) > 0
}

/// How many of the smallest useful parts the scratch memory holds: the patches of `PITCH_UNIT`
/// pixels, or for a transposed convolution those of an output plane.
fn room(convolution: &Convolution, tuning: &Tuning) -> usize {
    let Convolution { conv, src, weights, .. } = *convolution;
    let (element, part) = match conv.transposed {
        true => (src.dtype.accumulator(), area(weights) * area(src)),
        false => (src.dtype, src.dims[1] * area(weights) * PITCH_UNIT),
    };
    tuning.general.scratch_bytes / element.size() / part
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
    pub(super) fn im2col_and_gemm(&mut self, convolution: &Convolution) -> Result<()> {
        let Convolution { conv, src, weights, dst, .. } = *convolution;
        let room = room(convolution, &self.target.tuning) * PITCH_UNIT;
        let [height, width] = convolution.windows();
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
        let pixels_per_thread = src.dtype.vector_size().min(CONV_PIXELS_PER_THREAD as usize);
        let max_images = (room / pixels.next_multiple_of(PITCH_UNIT)).max(1);
        for (first_image, images) in parts(batch, max_images, 1) {
            for (first_pixel, pixels) in parts(pixels, room, PITCH_UNIT) {
                self.scoped(|launcher| {
                    let pitch = pixels.next_multiple_of(PITCH_UNIT);
                    let patches = launcher.scratch(src.dtype, &[images, depth, pitch])?;
                    let threads =
                        images * channels * height.taps as usize * pitch / pixels_per_thread;
                    let args = Im2colArgs {
                        image: src.clone().narrowed(0, first_image, images).address(),
                        patches: patches.address(),
                        count: threads as u64,
                        pixel_sets: FastDivmod64::new(pitch / pixels_per_thread),
                        tap_rows: FastDivmod64::new(height.taps as usize),
                        channels: FastDivmod64::new(channels),
                        first_pixel: first_pixel as u32,
                        pitch: pitch as u32,
                        height,
                        width,
                        image_strides: wide(&src.strides),
                    };
                    launcher.launch(&kernel, threads, &args)?;
                    let part = dst.clone().narrowed(0, first_image, images).narrowed(
                        2,
                        first_pixel,
                        pixels,
                    );
                    launcher.matmul(
                        &weights.clone().repeated(0, images),
                        &patches.narrowed(2, 0, pixels),
                        &part,
                    )
                })?;
            }
        }
        Ok(())
    }

    pub(super) fn gemm_and_col2im(&mut self, convolution: &Convolution) -> Result<()> {
        let Convolution { src, weights, dst, .. } = *convolution;
        let room = room(convolution, &self.target.tuning);
        let [height, width] = convolution.windows();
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
                self.scoped(|launcher| {
                    let patches = launcher
                        .scratch(src.dtype.accumulator(), &[images, channels * taps, pitch])?;
                    let weights =
                        weights
                            .clone()
                            .narrowed(0, first_channel * taps, channels * taps);
                    launcher.matmul(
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
                        image: part.address(),
                        patches: patches.address(),
                        count: part.count() as u64,
                        pixel_sets: FastDivmod64::new(area(dst)),
                        channels: FastDivmod64::new(channels),
                        pitch: pitch as u32,
                        height,
                        width,
                        image_strides: wide(&dst.strides),
                        ..Im2colArgs::default()
                    };
                    launcher.launch(&kernel, part.count(), &args)
                })?;
            }
        }
        Ok(())
    }
}
