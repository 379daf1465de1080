//! Pooling and upsampling.

use super::launcher::{Launcher, View};
use crate::error::Result;
use crate::ir::{Resampling, Scalar};
use candle_kernels::hip::args::{
    ConvWindow, FastDivmod, FastDivmod64, ResampleArgs, RESAMPLE_PLANES_PER_THREAD,
};
use candle_kernels::hip::table::{self, Resample};

pub fn pooling_windows(
    src: &View,
    dst: &View,
    taps: [usize; 2],
    stride: [usize; 2],
) -> [ConvWindow; 2] {
    [0, 1].map(|axis| ConvWindow {
        input: src.dims[2 + axis] as u32,
        output: FastDivmod::new(dst.dims[2 + axis] as u32),
        taps: taps[axis] as u32,
        stride: FastDivmod::new(stride[axis].min(src.dims[2 + axis]) as u32),
        ..ConvWindow::default()
    })
}

impl Launcher<'_> {
    pub(super) fn resample(&mut self, op: Resampling, src: &View, dst: &View) -> Result<()> {
        let src = self.contiguous(src)?;
        let (form, dtype) = match op {
            Resampling::Average { .. } => (Resample::Average, src.dtype),
            Resampling::Max { .. } => (Resample::Max, src.dtype),
            Resampling::Nearest { .. } => (Resample::Nearest, src.dtype.bits()),
            Resampling::Bilinear { .. } => (Resample::Bilinear, src.dtype),
        };
        let (taps, stride, scales) = match op {
            Resampling::Average { window, stride } | Resampling::Max { window, stride } => {
                (window, stride, [1.0; 2])
            }
            Resampling::Nearest { scales } | Resampling::Bilinear { scales, .. } => {
                ([1; 2], [1; 2], scales.map(Scalar::to_f64))
            }
        };
        let [height, width] = pooling_windows(&src, dst, taps, stride);
        let (planes, pixels) = (dst.dims[0] * dst.dims[1], dst.dims[2] * dst.dims[3]);
        let centred = matches!(
            op,
            Resampling::Bilinear {
                align_corners: false,
                ..
            }
        );
        let args = ResampleArgs {
            dst: dst.address(),
            src: src.address(),
            planes: planes as u64,
            pixels: FastDivmod64::new(pixels),
            height,
            width,
            scales,
            shift: if centred { 0.5 } else { 0.0 },
        };
        let threads = planes.div_ceil(RESAMPLE_PLANES_PER_THREAD as usize) * pixels;
        self.launch(&self.kernel(table::RESAMPLE, form, dtype)?, threads, &args)
    }
}
