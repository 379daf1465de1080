//! Gather, scatter and sort, and how a kernel reports an id that is out of range.

use super::{Address, FastDivmod, FastDivmod64, Operand};

shared! {
    /// Elements that one block sorts.
    const SORT_TILE_SIZE = 2048;
    ---
    /// Where a kernel reports an id out of range, in host memory. `op` is 0 while there is none.
    struct Fault { id: i64, limit: u64, op: u32, }

    struct Ids {
        fault: Address,
        limit: u64,
        /// A `DType`.
        dtype: u32,
        /// What to put in `Fault::op`.
        op: u32,
    }

    struct GatherArgs {
        count: u32,
        id_stride: u64,
        /// The elements that one id picks, for `gather_uneven`.
        row: FastDivmod,
        check: Ids,
        dst: Operand,
        src: Operand,
        ids: Operand,
    }

    /// `src` is (left, length, right) and `dst` is (left, limit, right), both contiguous.
    struct ScatterArgs {
        dst: Address,
        src: Address,
        ids: Address,
        /// If not null, the stable sorting order of each line of `ids`, laid out as they are.
        order: Address,
        count: u64,
        length: FastDivmod64,
        right: FastDivmod64,
        id_strides: [u64; 3],
        check: Ids,
    }

    struct SortArgs {
        src: Address,
        /// Outputs, exactly one of which is null: sorted entries, or only their positions.
        entries: Address,
        positions: Address,
        rows: u64,
        length: FastDivmod64,
        tiles: FastDivmod64,
        /// Log2 of the runs that the tile kernel makes, or that the merge kernel joins.
        run_shift: u32,
        descending: u32,
    }
}
