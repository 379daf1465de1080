//! Dense float convolutions as matmuls over patches, which are made in parts of bounded size.

use super::geometry::{area, as_pixels, Convolution};
use crate::arch::{Target, Tuning};
use crate::error::Result;
use crate::ir::{DType, Operation};
use crate::lower::launcher::{parts, wide, Launcher, View};
use candle_kernels::hip::args::{
    FastDivmod64, Im2colArgs, COL2IM_PLANES_PER_THREAD, CONV_PIXELS_PER_THREAD,
    IM2COL_PLANES_PER_THREAD,
};
use candle_kernels::hip::table::{self, Col2im, Im2col};

/// Rows of patches start on the boundaries of vectors.
const PITCH_UNIT: usize = 8;
/// Joining a transposed convolution's images takes a copy. That pays once their GEMMs would read
/// this many weights again.
const MIN_REREAD_TO_JOIN: usize = 1 << 19;

pub fn supports(convolution: &Convolution, tuning: &Tuning) -> bool {
    convolution.conv.groups == 1
        && Col2im::Patches.takes(convolution.src.dtype)
        && room(convolution, tuning) > 0
}

/// How many of the smallest useful parts the scratch memory holds: the patches of `PITCH_UNIT`
/// pixels, or for a transposed convolution those of an output plane.
fn room(convolution: &Convolution, tuning: &Tuning) -> usize {
    let Convolution {
        conv, src, weights, ..
    } = *convolution;
    let (element, part) = match conv.transposed {
        true => (src.dtype.accumulator(), area(weights) * area(src)),
        false => (src.dtype, src.dims[1] * area(weights) * PITCH_UNIT),
    };
    tuning.general.scratch_bytes / element.size() / part
}

/// Whether the images' patches go side by side in one matrix. Small images would make poor GEMMs.
pub fn joins_images(convolution: &Convolution, target: &Target) -> bool {
    let Convolution { conv, src, dst, .. } = *convolution;
    let pixels = area(if conv.transposed { src } else { dst });
    let padded = dst.dims[0].saturating_mul(pixels.next_multiple_of(PITCH_UNIT));
    let sums_bytes = padded.saturating_mul(dst.dims[1] * dst.dtype.size());
    let is_small =
        pixels < target.tuning.conv.min_pixels_apart || !pixels.is_multiple_of(PITCH_UNIT);
    if conv.transposed {
        let fits = |count: usize| count <= room(convolution, &target.tuning) / 2;
        let copied_bytes = src.count().saturating_mul(src.dtype.size());
        let reread = (dst.dims[0] - 1).saturating_mul(convolution.weights.count());
        return reread >= MIN_REREAD_TO_JOIN
            && is_small
            && fits(dst.dims[0].saturating_mul(dst.dims[1]))
            && copied_bytes <= target.tuning.general.scratch_bytes / 4;
    }
    dst.dims[0] > 1
        && is_small
        && padded <= room(convolution, &target.tuning) * PITCH_UNIT / 2
        && sums_bytes <= target.tuning.general.scratch_bytes / 2
}

impl Launcher<'_> {
    /// Gives where the sums are.
    pub(super) fn im2col_and_gemm(&mut self, convolution: &Convolution) -> Result<View> {
        let Convolution {
            src, weights, dst, ..
        } = *convolution;
        let (batch, outputs, pixels) = (dst.dims[0], dst.dims[1], area(dst));
        let depth = src.dims[1] * area(weights);
        let weights = self.contiguous(weights)?.reshaped(&[outputs, depth]);
        if joins_images(convolution, self.target) {
            let pitch = pixels.next_multiple_of(PITCH_UNIT);
            let patches = self.scratch(src.dtype, &[depth, batch, pitch])?;
            let sums = self.scratch(src.dtype, &[outputs, batch, pitch])?;
            self.im2col(convolution, [0, 0], &patches.clone().transposed(0, 1))?;
            let joined = |view: &View| view.reshaped(&[view.dims[0], batch * pitch]);
            self.matmul(&weights, &joined(&patches), &joined(&sums))?;
            return Ok(sums.transposed(0, 1).narrowed(2, 0, pixels));
        }

        let result = self.room_before(dst, src.dtype)?;
        let sums = result.reshaped(&[batch, outputs, pixels]);
        if let Some(src) = as_pixels(src).filter(|_| convolution.is_pointwise()) {
            self.matmul(&weights.repeated(0, batch), &src, &sums)?;
            return Ok(result);
        }
        let room = room(convolution, &self.target.tuning) * PITCH_UNIT;
        let max_images = (room / pixels.next_multiple_of(PITCH_UNIT)).max(1);
        for (first_image, images) in parts(batch, max_images, 1) {
            for (first_pixel, pixels) in parts(pixels, room, PITCH_UNIT) {
                self.scoped(|launcher| {
                    let pitch = pixels.next_multiple_of(PITCH_UNIT);
                    let patches = launcher.scratch(src.dtype, &[images, depth, pitch])?;
                    launcher.im2col(convolution, [first_image, first_pixel], &patches)?;
                    let part = sums.clone().narrowed(0, first_image, images);
                    launcher.matmul(
                        &weights.clone().repeated(0, images),
                        &patches.narrowed(2, 0, pixels),
                        &part.narrowed(2, first_pixel, pixels),
                    )
                })?;
            }
        }
        Ok(result)
    }

    /// Fills (image, depth, pixel) `patches`.
    fn im2col(
        &mut self,
        convolution: &Convolution,
        [first_image, first_pixel]: [usize; 2],
        patches: &View,
    ) -> Result<()> {
        let (src, [height, width]) = (convolution.src, convolution.windows());
        let pixel_sets =
            patches.dims[2] / src.dtype.vector_size().min(CONV_PIXELS_PER_THREAD as usize);
        let channel_sets = src.dims[1].div_ceil(IM2COL_PLANES_PER_THREAD as usize);
        let threads = patches.dims[0] * channel_sets * height.taps as usize * pixel_sets;
        let args = Im2colArgs {
            image: src.clone().narrowed(0, first_image, 1).address(),
            patches: patches.address(),
            count: threads as u64,
            pixel_sets: FastDivmod64::new(pixel_sets),
            tap_rows: FastDivmod64::new(height.taps as usize),
            channel_sets: FastDivmod64::new(channel_sets),
            channels: src.dims[1] as u32,
            first_pixel: first_pixel as u32,
            pitch: patches.strides[1] as u32,
            patch_stride: patches.strides[0] as u64,
            height,
            width,
            image_strides: wide(&src.strides),
        };
        let kernel = self.kernel(table::IM2COL, Im2col::Patches, src.dtype.bits())?;
        self.launch(&kernel, threads, &args)
    }

    /// (row, image, pixel), in which each row starts on a vector.
    fn joined_rows(
        &mut self,
        dtype: DType,
        dims @ [rows, images, pixels]: [usize; 3],
    ) -> Result<View> {
        let pitch = (images * pixels).next_multiple_of(PITCH_UNIT);
        Ok((self.scratch(dtype, &[rows, pitch])?).restrided(&dims, &[pitch, pixels, 1]))
    }

    pub(super) fn gemm_and_col2im(&mut self, convolution: &Convolution) -> Result<()> {
        let Convolution {
            src, weights, dst, ..
        } = *convolution;
        let room = room(convolution, &self.target.tuning);
        let [height, width] = convolution.windows();
        let (batch, outputs, taps, pitch) = (dst.dims[0], dst.dims[1], area(weights), area(src));
        let weights = self
            .contiguous(weights)?
            .reshaped(&[src.dims[1], outputs * taps])
            .transposed(0, 1);
        let is_joined = joins_images(convolution, self.target);
        let src = match as_pixels(src) {
            _ if is_joined => {
                let rows = self.joined_rows(src.dtype, [src.dims[1], batch, pitch])?;
                let strides = [rows.strides[1], rows.strides[0], src.dims[3], 1];
                self.copy(src, &rows.restrided(&src.dims, &strides))?;
                rows.transposed(0, 1)
            }
            Some(pixels) => pixels,
            None => self.contiguous(src)?.reshaped(&[batch, src.dims[1], pitch]),
        };
        let kernel = self.kernel(table::COL2IM, Col2im::Patches, src.dtype)?;
        for (first_image, images) in parts(batch, (room / outputs).max(1), 1) {
            for (first_channel, channels) in parts(outputs, room, 1) {
                self.scoped(|launcher| {
                    let (sums, rows) = (src.dtype.accumulator(), channels * taps);
                    let patches = match is_joined {
                        true => {
                            (launcher.joined_rows(sums, [rows, images, pitch])?).transposed(0, 1)
                        }
                        false => launcher.scratch(sums, &[images, rows, pitch])?,
                    };
                    let weights =
                        weights
                            .clone()
                            .narrowed(0, first_channel * taps, channels * taps);
                    let own = src.clone().narrowed(0, first_image, images);
                    let whole = |view: &View| {
                        view.restrided(&[view.dims[1], images * pitch], &view.strides[1..])
                    };
                    match is_joined {
                        true => launcher.matmul(&weights, &whole(&own), &whole(&patches)),
                        false => launcher.matmul(&weights.repeated(0, images), &own, &patches),
                    }?;
                    let part = dst.clone().narrowed(0, first_image, images).narrowed(
                        1,
                        first_channel,
                        channels,
                    );
                    let channel_sets = channels.div_ceil(COL2IM_PLANES_PER_THREAD as usize);
                    let threads = images * channel_sets * area(dst);
                    let args = Im2colArgs {
                        image: part.address(),
                        patches: patches.address(),
                        count: threads as u64,
                        pixel_sets: FastDivmod64::new(area(dst)),
                        channel_sets: FastDivmod64::new(channel_sets),
                        channels: channels as u32,
                        pitch: patches.strides[1] as u32,
                        patch_stride: patches.strides[0] as u64,
                        height,
                        width,
                        image_strides: wide(&dst.strides),
                        ..Im2colArgs::default()
                    };
                    launcher.launch(&kernel, threads, &args)
                })?;
            }
        }
        Ok(())
    }
}
