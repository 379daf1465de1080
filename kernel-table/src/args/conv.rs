//! Convolutions, pooling and upsampling.

use super::{Address, ExprStep, FastDivmod, FastDivmod64};

shared! {
    /// Pixels per thread in the convolution kernels, and output channels in the wide one.
    const CONV_PIXELS_PER_THREAD = 4;
    const CONV_CHANNELS_PER_THREAD = 4;
    const IM2COL_PLANES_PER_THREAD = 4;
    const COL2IM_PLANES_PER_THREAD = 8;
    /// Planes per thread in pooling and upsampling.
    const RESAMPLE_PLANES_PER_THREAD = 4;
    /// The pixels of an implicit GEMM's tile, and the most that they and their halo may be.
    const CONV_TILE_PIXELS = 256;
    const CONV_HALO_PIXELS = 512;
    /// The outputs of one column that a thread of `depthwise` takes.
    const DEPTHWISE_ROWS = 8;
    const MAX_CONV_CHANNEL_STEPS = 4;
    const MAX_CONV_LAST_STEPS = 3;
    /// The columns of a tile of `conv_backward`, and the channels that a thread takes together.
    const CONV_BACKWARD_COLUMNS = 128;
    const CONV_BACKWARD_RUN = 4;
    /// The taps that a block of `conv_backward_direct` takes.
    const CONV_BACKWARD_DIRECT_TAPS = 4;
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

    /// Multiplies by each channel's value, or else adds it. `signs` go with the two terms.
    struct ConvChannelStep { data: Address, dtype: u32, stride: u32, multiplies: u32, signs: [f32; 2], }

    /// A contiguous result, and the epilogue that leads to it.
    struct ConvOutput {
        dst: Address,
        channels: u32,
        pixels: u32,
        channel_step_count: u32,
        /// A bit for each of those, which is set if its input is rounded to the result's type.
        rounded_inputs: u32,
        last_step_count: u32,
        other_has_quads: u32,
        /// The operand of the one last step that may be binary, or null. Its strides are along the
        /// images, the channels and the pixels.
        other: Address,
        other_strides: [u32; 3],
        signs: [f32; 2],
        last_steps: [ExprStep; 3],
        channel_steps: [ConvChannelStep; 4],
    }

    struct ImplicitConvArgs {
        src: Address,
        /// An even number of slices, padded with zeros. Its strides count vectors, along the phases,
        /// the slices and the output channels.
        weights: Address,
        weight_strides: [u32; 3],
        src_strides: [u32; 4],
        height: ConvWindow,
        width: ConvWindow,
        transposed: u32,
        /// Channels per group.
        in_channels: u32,
        out_channels: u32,
        weight_slices: u32,
        /// Over all the images.
        strip_pixels: u32,
        /// What one tap's input channels take of the depth.
        channel_vectors: FastDivmod,
        /// What the blocks are numbered by, from the fastest. The groups follow.
        channel_tiles: FastDivmod,
        phases: FastDivmod,
        pixel_tiles: FastDivmod,
        strips: FastDivmod,
        /// One image's part of a strip, without its halo and with it.
        strip_width: FastDivmod,
        strip_rows: FastDivmod,
        halo_width: FastDivmod,
        halo_rows: FastDivmod,
        output: ConvOutput,
    }

    /// Writes the weights of `conv`. `strides` are as in `ConvolveArgs`.
    struct ConvWeightsArgs {
        src: Address,
        strides: [u32; 5],
        row_vectors: FastDivmod,
        out_channels: FastDivmod,
        groups: FastDivmod,
        conv: ImplicitConvArgs,
    }

    /// A strip is `DEPTHWISE_ROWS` rows. A plane is one channel of one image of the output.
    struct DepthwiseArgs {
        src: Address,
        weights: Address,
        src_strides: [u32; 4],
        height: ConvWindow,
        width: ConvWindow,
        total_planes: u32,
        /// That a block takes, and the elements between them in shared memory.
        planes: u32,
        plane_pitch: u32,
        /// The columns of all the strips that a block stages.
        staged_strips_in_all: u32,
        taps: FastDivmod,
        channels: FastDivmod,
        /// Output channels for each input channel.
        multiplier: FastDivmod,
        column_tiles: FastDivmod,
        row_tiles: FastDivmod,
        /// Of a tile's outputs in one plane, and of its inputs.
        columns: FastDivmod,
        strips: FastDivmod,
        staged_columns: FastDivmod,
        staged_strips: FastDivmod,
        output: ConvOutput,
    }

    /// Moves between an image and its (batch, channel, tap row, tap column, pixel) patches.
    struct Im2colArgs {
        image: Address,
        patches: Address,
        count: u64,
        /// Threads that share a row of patches, or an output plane.
        pixel_sets: FastDivmod64,
        tap_rows: FastDivmod64,
        channel_sets: FastDivmod64,
        channels: u32,
        first_pixel: u32,
        /// Between rows of patches, and between the patches of two images.
        pitch: u32,
        patch_stride: u64,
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

    /// The operands are contiguous, and have fewer than 2^31 elements.
    struct ConvBackwardArgs {
        /// Unrounded sums, as (split, feature map, channel, tap).
        dst: Address,
        features: Address,
        image: Address,
        /// From one image of the batch to the next, in `features` and in `image`.
        image_strides: [u32; 2],
        height: ConvWindow,
        width: ConvWindow,
        /// The rows and columns of a kernel, and their product.
        kernel: [FastDivmod; 2],
        taps: FastDivmod,
        /// Of a feature map, and of the whole batch's.
        pixels: FastDivmod,
        positions: u32,
        positions_per_split: u32,
        /// In each group.
        maps: u32,
        channels: u32,
        groups: FastDivmod,
        map_tiles: FastDivmod,
        column_tiles: FastDivmod,
        /// Of `conv_backward_direct`: the tiles in one row of a kernel.
        row_parts: FastDivmod,
    }

    /// For contiguous planes. `pixels` are those that the threads share out, and `columns` the image's.
    struct PoolBackwardArgs {
        dst: Address,
        image: Address,
        /// A u32 for each window.
        winners: Address,
        gradients: Address,
        planes: u64,
        pixels: FastDivmod64,
        columns: FastDivmod,
        height: ConvWindow,
        width: ConvWindow,
    }
}
