//! Quantized weights, and conversions to and from quantized forms. Their matmuls are in `matmul`.

use super::{Address, FastDivmod64, Ids};

shared! {
    ---
    /// The fields of a quantized tensor's blocks, each an array of its own. Unquantized weights
    /// are the first.
    struct Planes {
        starts: [Address; 4],
        /// A power of two that brings block-quantized weights into the normal range of f16.
        gain: f32,
    }

    /// Counts halves of runs of 16 weights. `ids`, which may be null, pick rows.
    struct DequantizeArgs {
        dst: Address,
        planes: Planes,
        ids: Address,
        first_part: u64,
        count: u64,
        row_parts: FastDivmod64,
        check: Ids,
        dst_type: u32,
    }

    /// Rows of f16, or of q8 blocks in as much room, as an even number of slices of 32, padded with
    /// zeros. Strides count vectors. If halves are `crossed`, the second run of 16 in each two slices
    /// changes places with the third.
    struct SlicedRows { slice_stride: u64, row_stride: u64, slices: u32, crossed: u32, }

    struct QuantizeArgs {
        dst: Address,
        scales: Address,
        src: Address,
        rows: u64,
        length: u32,
        sliced: SlicedRows,
    }
}
