//! What kernels of every family take: block sizes, divisors and strided operands.

use super::Address;

shared! {
    /// Threads in a block: a multiple of every wave size.
    const BLOCK = 256;
    const MAX_BLOCK = 1024;
    /// The most dimensions that an `Indexer` has.
    const MAX_RANK = 6;
    ---
    /// Division of numbers below 2^31 by a multiplication.
    struct FastDivmod { value: u32, magic: u32, shift: u32, }

    /// Division of numbers below 2^63 by a multiplication.
    struct FastDivmod64 { value: u64, magic: u64, shift: u32, }

    struct Axis { size: FastDivmod, stride: u32, }

    /// Maps a row-major position to an offset. `inner` starts at the innermost dimension.
    struct Indexer { inner_rank: u32, outer_stride: u32, inner: [Axis; 5], }

    struct Operand {
        data: Address,
        /// Non-zero if the elements of a vector are all the same one.
        splat: u32,
        /// Non-zero if they are neither that nor an aligned vector, for the kernels that take such.
        uneven: u32,
        indexer: Indexer,
    }
}

impl FastDivmod {
    /// `value` is at most 2^31. Zero counts as one.
    pub fn new(value: u32) -> Self {
        let value = u64::from(value.max(1));
        let power = value.next_power_of_two();
        let magic = match power - value {
            0 => 0,
            gap => (gap << 32) / value + 1,
        };
        Self {
            value: value as u32,
            magic: magic as u32,
            shift: power.trailing_zeros(),
        }
    }
}

impl FastDivmod64 {
    /// `value` is at most 2^63. Zero counts as one.
    pub fn new(value: usize) -> Self {
        let value = value.max(1) as u128;
        let power = value.next_power_of_two();
        let magic = match power - value {
            0 => 0,
            gap => (gap << 64) / value + 1,
        };
        Self {
            value: value as u64,
            magic: magic as u64,
            shift: power.trailing_zeros(),
        }
    }
}
