//! Convolutions, pooling and upsampling.

use super::{Address, FastDivmod, FastDivmod64};

shared! {
    /// Pixels per thread in the convolution kernels, and output channels in the wide one.
    const CONV_PIXELS_PER_THREAD = 4;
    const CONV_CHANNELS_PER_THREAD = 4;
    /// Planes per thread in pooling and upsampling.
    const RESAMPLE_PLANES_PER_THREAD = 4;
    ---
    /// A sliding window along one spatial dimension.
    struct ConvWindow {
        input: u32,
        output: FastDivmod,
        taps: u32,
        stride: FastDivmod,
        padding: u32,
        dilation: u32,
    }

    struct ConvolveArgs {
        dst: Address,
        src: Address,
        weights: Address,
        count: u64,
        /// Threads per plane, and sets of output channels a group.
        pixel_sets: FastDivmod64,
        channel_sets: FastDivmod64,
        groups: FastDivmod64,
        /// Channels per group.
        in_channels: u32,
        out_channels: u32,
        height: ConvWindow,
        width: ConvWindow,
        src_strides: [u64; 4],
        /// Group, output channel, input channel, row, column.
        weight_strides: [u64; 5],
    }

    /// Moves between an image and its (batch, channel, tap row, tap column, pixel) patches.
    struct Im2colArgs {
        image: Address,
        patches: Address,
        count: u64,
        /// Threads that share a row of patches, or an output plane.
        pixel_sets: FastDivmod64,
        tap_rows: FastDivmod64,
        channels: FastDivmod64,
        first_pixel: u32,
        pitch: u32,
        height: ConvWindow,
        width: ConvWindow,
        image_strides: [u64; 4],
    }

    /// Output pixel `i` samples the input at `scales * (i + shift) - shift`.
    struct ResampleArgs {
        dst: Address,
        src: Address,
        planes: u64,
        pixels: FastDivmod64,
        height: ConvWindow,
        width: ConvWindow,
        scales: [f64; 2],
        shift: f64,
    }
}
