//! GGML's block formats, and how their blocks lie in device memory.
//!
//! A block's fields are of mixed sizes, so in a file none is aligned. On the device each field
//! of all the blocks is a plane of its own, one after another, in as many bytes as the file has.

use super::size::Size;
use super::view::{Storage, View};
use candle_kernels::hip::table::Quantized;
use candle_kernels::hip::DType;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QuantType {
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q8_0,
    Q8_1,
    Q2K,
    Q3K,
    Q4K,
    Q5K,
    Q6K,
    Q8K,
    IQ4NL,
    IQ4XS,
    MXFP4,
}

impl QuantType {
    /// The bytes of a block that each plane holds. Their order keeps every plane aligned.
    pub(crate) fn fields(self) -> &'static [Range<usize>] {
        match self {
            Self::Q4_0 | Self::IQ4NL => &[2..18, 0..2],
            Self::Q4_1 => &[4..20, 0..4],
            Self::Q5_0 => &[6..22, 2..6, 0..2],
            Self::Q5_1 => &[8..24, 4..8, 0..4],
            Self::Q8_0 => &[2..34, 0..2],
            Self::Q8_1 => &[4..36, 0..2, 2..4],
            Self::Q2K => &[16..80, 0..16, 80..84],
            Self::Q3K => &[32..96, 0..32, 96..108, 108..110],
            Self::Q4K => &[16..144, 0..16],
            Self::Q5K => &[48..176, 16..48, 0..16],
            Self::Q6K => &[0..128, 128..192, 192..208, 208..210],
            Self::Q8K => &[4..260, 260..292, 0..4],
            Self::IQ4XS => &[8..136, 0..8],
            Self::MXFP4 => &[1..17, 0..1],
        }
    }

    pub(crate) fn kernel(self) -> Quantized {
        match self {
            Self::Q4_0 => Quantized::Q4_0,
            Self::Q4_1 => Quantized::Q4_1,
            Self::Q5_0 => Quantized::Q5_0,
            Self::Q5_1 => Quantized::Q5_1,
            Self::Q8_0 | Self::Q8_1 => Quantized::Q8_0,
            Self::Q2K => Quantized::Q2K,
            Self::Q3K => Quantized::Q3K,
            Self::Q4K => Quantized::Q4K,
            Self::Q5K => Quantized::Q5K,
            Self::Q6K => Quantized::Q6K,
            Self::Q8K => Quantized::Q8K,
            Self::IQ4NL => Quantized::IQ4NL,
            Self::IQ4XS => Quantized::IQ4XS,
            Self::MXFP4 => Quantized::MXFP4,
        }
    }

    #[inline]
    pub(crate) fn block_bytes(self) -> usize {
        self.fields().iter().map(Range::len).sum()
    }

    /// `None` unless the weights make whole blocks.
    #[inline]
    pub(crate) fn bytes_of<N: Size>(self, weights: N) -> Option<N> {
        let block = self.block_weights();
        let bytes = || (weights / block).saturating_mul(self.block_bytes());
        weights.is_multiple_of(block).then(bytes)
    }

    pub(crate) fn block_weights(self) -> usize {
        match self {
            Self::Q4_0 | Self::Q4_1 | Self::Q5_0 | Self::Q5_1 | Self::Q8_0 | Self::Q8_1 => 32,
            Self::IQ4NL | Self::MXFP4 => 32,
            _ => 256,
        }
    }

    /// Where a block's scale and minimum are, each with the most that it is multiplied by.
    fn factors(self) -> &'static [(usize, f32)] {
        match self {
            Self::Q4_0 => &[(0, 8.)],
            Self::Q4_1 => &[(0, 15.), (2, 1.)],
            Self::Q5_0 => &[(0, 16.)],
            Self::Q5_1 => &[(0, 31.), (2, 1.)],
            Self::Q8_0 | Self::Q8_1 | Self::Q8K => &[(0, 128.)],
            Self::Q2K => &[(80, 15. * 3.), (82, 15.)],
            Self::Q3K => &[(108, 32. * 4.)],
            Self::Q4K => &[(0, 63. * 15.), (2, 63.)],
            Self::Q5K => &[(0, 63. * 31.), (2, 63.)],
            Self::Q6K => &[(208, 128. * 32.)],
            Self::IQ4NL => &[(0, 127.)],
            Self::IQ4XS => &[(0, 32. * 127.)],
            Self::MXFP4 => &[(0, 12.)],
        }
    }

    /// No finite weight of `blocks`, which are as in a file, is larger than this.
    pub fn weight_bound(self, blocks: &[u8]) -> f32 {
        let blocks = blocks.chunks_exact(self.block_bytes());
        // Without their signs, finite floats are ordered as their bits are.
        let largest = |at: usize| match self {
            Self::Q8K => {
                let bits = |b: &[u8]| u32::from_le_bytes([b[0], b[1], b[2], b[3] & 0x7f]);
                let finite = blocks.clone().map(bits).filter(|&bits| bits < 0x7f80_0000);
                f32::from_bits(finite.max().unwrap_or(0))
            }
            Self::MXFP4 => {
                // Beyond this exponent, the largest weight is not finite.
                let finite = blocks.clone().map(|b| b[at]).filter(|&bits| bits < 253);
                finite
                    .max()
                    .map_or(0., |bits| (f32::from(bits) - 128.).exp2())
            }
            _ => {
                let bits = |b: &[u8]| u16::from_le_bytes([b[at], b[at + 1] & 0x7f]);
                let finite = blocks.clone().map(bits).filter(|&bits| bits < 0x7c00);
                half::f16::from_bits(finite.max().unwrap_or(0)).into()
            }
        };
        let terms = self.factors().iter().map(|&(at, most)| largest(at) * most);
        terms.sum()
    }

    /// The weights whose low bits are in 16 bytes of the first plane.
    pub(crate) fn unit_weights(self) -> usize {
        self.block_weights() * 16 / self.fields()[0].len()
    }

    /// Whether a unit is 32 consecutive weights. In the kernels, that is `HOLDS_WHOLE_SLICES`.
    pub(crate) fn has_whole_slices(self) -> bool {
        use QuantType::*;
        matches!(self, Q4_0 | Q4_1 | Q5_0 | Q5_1 | IQ4NL | IQ4XS | MXFP4)
    }

    /// Where each plane starts, in bytes, if all take `bytes`.
    pub(crate) fn plane_starts(self, bytes: usize) -> impl Iterator<Item = usize> {
        let blocks = bytes / self.block_bytes();
        self.fields().iter().scan(0, move |next, field| {
            Some(std::mem::replace(next, *next + blocks * field.len()))
        })
    }

    /// For each field, where it is in `blocks`, which are as in a file, and where in `planes`.
    /// The first of `blocks` is `offset` bytes into the tensor.
    pub fn field_views<B: Storage<Size = usize>>(
        self,
        blocks: B,
        planes: B,
        offset: usize,
    ) -> impl Iterator<Item = (View<B>, View<B>)> {
        let size = self.block_bytes();
        // In a block of an even size, every field starts and ends on an even byte.
        let dtype = [DType::I16, DType::U8][size % 2];
        let step = dtype.size();
        let (first, count) = (offset / size, blocks.bytes() / size);
        self.fields()
            .iter()
            .zip(self.plane_starts(planes.bytes()))
            .map(move |(field, start)| {
                let dims = [count, field.len() / step];
                (
                    View::new(blocks, dtype, field.start / step, &dims, &[size / step, 1]),
                    View::contiguous(planes, dtype, (start + first * field.len()) / step, &dims),
                )
            })
    }
}
