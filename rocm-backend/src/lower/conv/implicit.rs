//! Convolutions as implicit GEMMs, whose kernels find each tap's pixels in the image itself.

use super::geometry::{area, as_pixels, narrow, Convolution};
use crate::arch::{ConvAlgo, Target};
use crate::error::Result;
use crate::lower::launcher::Launcher;
use crate::lower::matmul::TRANSPOSED_BYTES;
use candle_kernels::hip::args::{
    ConvOutput, ConvWeightsArgs, FastDivmod, ImplicitConvArgs, BLOCK, CONV_HALO_PIXELS,
    CONV_TILE_PIXELS, SLICE_VECTORS,
};
use candle_kernels::hip::table::{self, ConvHalo, ConvTile, ConvWeights};
use candle_kernels::hip::Operation;

pub const TILE_PIXELS: usize = CONV_TILE_PIXELS as usize;
/// The output channels of a tile, in the order of `ConvHalo`. `ConvTile` lacks the last.
const TILE_CHANNELS: [usize; 4] = [32, 64, 128, 80];

/// How a convolution is cut into tiles of pixels. Pairs are (rows, columns).
#[derive(Clone, Copy, Debug)]
pub struct Strips {
    phases: [usize; 2],
    /// The most that a phase has.
    taps: [usize; 2],
    size: [usize; 2],
    width: usize,
    /// What the taps add to an image's rows, and the whole width, if there is a halo.
    halo: Option<[usize; 2]>,
    /// Of a tap's input channels.
    channel_vectors: usize,
    images: usize,
    pub algo: ConvAlgo,
}

impl Strips {
    /// `None` if `conv_gather` does not support it.
    pub fn for_gather(convolution: &Convolution, target: &Target) -> Option<Self> {
        let Convolution { conv, src, dst, .. } = *convolution;
        let phases = if conv.transposed { conv.stride } else { [1; 2] };
        let size = [0, 1].map(|axis| dst.dims[2 + axis].div_ceil(phases[axis]));
        let strips = Self {
            phases,
            taps: [0, 1].map(|axis| convolution.weights.dims[2 + axis].div_ceil(phases[axis])),
            size,
            width: size[1],
            halo: None,
            channel_vectors: convolution.group_channels()[0].div_ceil(src.dtype.vector_size()),
            images: src.dims[0],
            algo: ConvAlgo::Gather,
        };
        let has_plain_phases = (0..2).all(|axis| phases[axis] == 1 || conv.dilation[axis] == 1);
        (has_plain_phases && convolution.is_small_float(target)).then_some(())?;
        strips.if_indexable(convolution, target)
    }

    /// The same for `conv_pointwise`.
    pub fn for_pointwise(convolution: &Convolution, target: &Target) -> Option<Self> {
        let pixels = as_pixels(convolution.src).filter(|_| convolution.is_pointwise())?;
        (pixels.has_vector_rows(TRANSPOSED_BYTES / pixels.dtype.size())).then_some(Self {
            algo: ConvAlgo::Pointwise,
            ..Self::for_gather(convolution, target)?
        })
    }

    /// The same for `conv_halo`, with the strips that make the fewest tiles.
    pub fn for_halo(convolution: &Convolution, target: &Target) -> Option<Self> {
        let (whole, conv) = (Self::for_gather(convolution, target)?, convolution.conv);
        let is_dense = |axis: usize| match conv.transposed {
            true => convolution.weights.dims[2 + axis] >= conv.stride[axis],
            false => conv.stride[axis] == 1,
        };
        (is_dense(0) && is_dense(1) && convolution.src.has_vector_rows(2usize)).then_some(())?;
        let reach = [0, 1].map(|axis| (whole.taps[axis] - 1) * conv.dilation[axis]);
        // The halo starts on an even column, which may be one before the first tap's.
        let lead = usize::from(conv.transposed || conv.padding[1] % 2 == 1);
        let with_width = |width: usize| Self {
            algo: ConvAlgo::Halo,
            width,
            halo: Some([reach[0], (lead + width + reach[1]).next_multiple_of(2)]),
            channel_vectors: (whole.channel_vectors).next_multiple_of(SLICE_VECTORS as usize),
            ..whole
        };
        // Widths of whole quads can be stored in vectors, and those of 8 have no bank conflicts.
        let widths = (2..=whole.width.next_multiple_of(2).min(TILE_PIXELS)).step_by(2);
        (widths.map(with_width))
            .filter(|strips| strips.halo_pixels() <= CONV_HALO_PIXELS as usize)
            .min_by_key(|strips| {
                let misfits = [4, 8].map(|unit| usize::from(strips.width % unit != 0));
                let weight = 20 + 3 * misfits[0] + misfits[1];
                (strips.tiles() * weight, usize::MAX - strips.width)
            })?
            .if_indexable(convolution, target)
    }

    fn if_indexable(self, convolution: &Convolution, target: &Target) -> Option<Self> {
        let lines = (self.phase_count()).saturating_mul(convolution.dst.dims[1]);
        let weights = lines.saturating_mul(self.depth(convolution));
        let padded_rows = self.size[0] + self.halo.map_or(0, |[reach, _]| reach);
        let counts = [
            weights,
            padded_rows.saturating_mul(self.images),
            self.tiles().saturating_mul(lines),
        ];
        let is_small = |count: &usize| *count < target.arch.limits.piece;
        counts.iter().all(is_small).then_some(self)
    }

    /// The most that a tile needs.
    fn halo_pixels(&self) -> usize {
        let [reach, width] = self.halo.unwrap_or_default();
        let spanned = |unit: usize| match (TILE_PIXELS % unit, unit % TILE_PIXELS) {
            (0, _) | (_, 0) => TILE_PIXELS.div_ceil(unit),
            _ => (TILE_PIXELS - 2) / unit + 2,
        };
        let rows = spanned(self.width).min(self.images * self.size[0]);
        let images = spanned(self.width * self.size[0]).min(self.images);
        (rows + images * reach) * width
    }

    fn strip_pixels(&self) -> usize {
        self.images * self.size[0] * self.width
    }

    fn count(&self) -> usize {
        self.size[1].div_ceil(self.width)
    }

    /// Of one phase.
    pub fn tiles(&self) -> usize {
        self.count() * self.strip_pixels().div_ceil(TILE_PIXELS)
    }

    pub fn phase_count(&self) -> usize {
        self.phases[0] * self.phases[1]
    }

    /// Of the deepest phase's GEMM, with its padding.
    pub fn depth(&self, convolution: &Convolution) -> usize {
        let vectors = (self.channel_vectors).saturating_mul(self.taps[0] * self.taps[1]);
        let fetch = 2 * SLICE_VECTORS as usize;
        (vectors.div_ceil(fetch)).saturating_mul(fetch * convolution.src.dtype.vector_size())
    }

    /// The output channels that a tile may have.
    pub fn tile_channels(&self) -> &'static [usize] {
        match self.algo {
            ConvAlgo::Halo => &TILE_CHANNELS,
            _ => &TILE_CHANNELS[..ConvTile::ALL.len()],
        }
    }

    /// Whether the kernel can read the weights as they are.
    pub fn suits_weights(&self, convolution: &Convolution) -> bool {
        let (weights, depth) = (convolution.weights, self.depth(convolution));
        !convolution.conv.transposed
            && area(weights) == 1
            && weights.dims[1] == depth
            && weights.is_contiguous()
            && weights.offset.is_multiple_of(weights.dtype.vector_size())
    }
}

impl Launcher<'_> {
    /// `tile` is a place among the strips' `tile_channels`.
    pub(super) fn implicit_gemm(
        &mut self,
        convolution: &Convolution,
        strips: &Strips,
        tile: usize,
        output: ConvOutput,
    ) -> Result<()> {
        let Convolution { conv, src, dst, .. } = *convolution;
        let ([height, width], [inputs, outputs]) =
            (convolution.windows(), convolution.group_channels());
        let divisor = |value: usize| FastDivmod::new(value as u32);
        let (depth, phases) = (strips.depth(convolution), strips.phase_count());
        let (vectors, slice) = (depth / src.dtype.vector_size(), SLICE_VECTORS as usize);
        let channel_tiles = outputs.div_ceil(TILE_CHANNELS[tile]);
        let [reach, halo_width] = strips.halo.unwrap_or_default();
        let mut args = ImplicitConvArgs {
            src: src.address(),
            weights: convolution.weights.address(),
            src_strides: narrow(&src.strides),
            height,
            width,
            transposed: conv.transposed.into(),
            in_channels: inputs as u32,
            out_channels: outputs as u32,
            weight_strides: narrow(&[0, slice, vectors]),
            weight_slices: (vectors / slice) as u32,
            strip_pixels: strips.strip_pixels() as u32,
            channel_vectors: divisor(strips.channel_vectors),
            channel_tiles: divisor(channel_tiles),
            phases: divisor(phases),
            pixel_tiles: divisor(strips.tiles() / strips.count()),
            strips: divisor(strips.count()),
            strip_width: divisor(strips.width),
            strip_rows: divisor(strips.size[0]),
            halo_width: divisor(halo_width),
            halo_rows: divisor(strips.size[0] + reach),
            output,
        };
        let (kernel, order) = match strips.algo {
            ConvAlgo::Halo => (
                self.kernel(table::CONV_HALO, ConvHalo::ALL[tile], src.dtype)?,
                ConvWeights::BySlice,
            ),
            algo => {
                let family = match algo {
                    ConvAlgo::Pointwise => table::CONV_POINTWISE,
                    _ => table::CONV_GATHER,
                };
                (
                    self.kernel(family, ConvTile::ALL[tile], src.dtype)?,
                    ConvWeights::ByTap,
                )
            }
        };
        if !strips.suits_weights(convolution) {
            let ordered = self.scratch(src.dtype, &[phases, dst.dims[1], depth])?;
            args.weights = ordered.address();
            args.weight_strides = narrow(&[dst.dims[1] * vectors, dst.dims[1] * slice, slice]);
            let reordering = ConvWeightsArgs {
                src: convolution.weights.address(),
                strides: narrow(&convolution.weight_strides()),
                row_vectors: divisor(vectors),
                out_channels: divisor(outputs),
                groups: divisor(conv.groups),
                conv: args,
            };
            let kernel = self.kernel(table::CONV_WEIGHTS, order, src.dtype.bits())?;
            self.launch(
                &kernel,
                ordered.count() / src.dtype.vector_size(),
                &reordering,
            )?;
        }
        let blocks = conv.groups * strips.tiles() * phases * channel_tiles;
        // A halo's kernel keeps that, and two slices of weights.
        let lines = strips
            .halo
            .map_or(0, |_| CONV_HALO_PIXELS as usize + 2 * TILE_CHANNELS[tile]);
        let shared_bytes = lines * slice * size_of::<u128>();
        self.launch_sharing(&kernel, blocks, BLOCK as usize, shared_bytes, &args)
    }
}
