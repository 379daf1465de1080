//! Reductions, softmax and norms.

use super::{Address, FastDivmod, FastDivmod64, Ids};

shared! {
    /// Vectors of its row that a thread keeps in registers, and elements when unaligned.
    const NORMALIZE_VECTORS_PER_THREAD = 4;
    const NORMALIZE_ELEMENTS_PER_THREAD = 16;
    /// The elements that a thread of `moments` takes at a time.
    const MOMENTS_PER_THREAD = 32;
    const CHANNEL_VECTORS_PER_THREAD = 4;
    ---
    /// Reduces (outer, length, inner) over `length`, in `splits` runs of `chunk`.
    struct ReduceArgs {
        src: Address,
        /// Outputs, either of which may be null.
        values: Address,
        positions: Address,
        /// If not null, the positions that an earlier pass found for the elements of `src`.
        carried: Address,
        /// A `DType`: sums may be stored as another float type than they were read as.
        value_type: u32,
        /// Log2 of the threads along the contiguous direction.
        lanes_shift: u32,
        chunk: u32,
        /// Non-zero if the threads of a row take its elements in turn, and not its vectors.
        singly: u32,
        length: u64,
        outer: u64,
        inner: FastDivmod64,
        splits: FastDivmod64,
        inner_tiles: FastDivmod64,
        outer_stride: u64,
        length_stride: u64,
        inner_stride: u64,
    }

    struct NormalizeArgs {
        dst: Address,
        src: Address,
        scale: Address,
        bias: Address,
        rows: u64,
        src_pitch: u64,
        length: u32,
        lanes_shift: u32,
        epsilon: f32,
    }

    /// `squares` adds up the squared distances from the mean.
    struct Moments { count: f32, mean: f32, squares: f32, }

    struct RowScale { mean: f32, factor: f32, }

    /// For contiguous rows. With several splits, `parts` has the `Moments` of each.
    struct MomentsArgs {
        src: Address,
        parts: Address,
        scales: Address,
        length: u32,
        /// If it is zero, the mean is taken to be.
        centres: u32,
        epsilon: f32,
        splits: FastDivmod,
    }

    /// All are contiguous. `values` are a norm's input, or a softmax's result.
    struct NormalizeBackwardArgs {
        dst: Address,
        values: Address,
        gradients: Address,
        scale: Address,
        rows: u64,
        length: u32,
        lanes_shift: u32,
        epsilon: f32,
    }

    /// The logits are contiguous, and start on a vector.
    struct CrossEntropyArgs {
        dst: Address,
        logits: Address,
        targets: Address,
        /// One f32, which multiplies the gradient.
        scale: Address,
        check: Ids,
        rows: u64,
        length: u32,
        lanes_shift: u32,
    }

    /// For contiguous (image, channel, pixel). With several splits, `parts` has the `Moments` of each.
    struct ChannelArgs {
        dst: Address,
        parts: Address,
        values: Address,
        gradients: Address,
        means: Address,
        /// For `batch_norm_backward`: what `channel_sums` gave, and each channel's reciprocal
        /// deviation and its product with the weight.
        sums: Address,
        factors: Address,
        scales: Address,
        channels: u32,
        /// Of a channel in all, and in one image.
        vectors: u32,
        plane: FastDivmod,
        splits: FastDivmod,
    }
}
