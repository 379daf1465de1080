//! The choice of a convolution's algorithm.

use super::depthwise::PlaneTile;
use super::gemm;
use super::geometry::{area, Convolution};
use super::implicit::{Strips, TILE_PIXELS};
use crate::arch::{ConvAlgo, Target};
use crate::error::{Error, Result};
use crate::ir::DType;
use crate::lower::launcher::{Launcher, Op};

#[derive(Clone, Copy, Debug)]
pub enum ConvChoice {
    /// With a place among its `tile_channels`.
    Implicit(Strips, usize),
    Depthwise(PlaneTile),
    Im2col,
    Direct,
}

impl ConvChoice {
    /// For an op with no empty operand. The direct kernels support every convolution.
    pub fn new(convolution: &Convolution, target: &Target) -> Self {
        use ConvAlgo::*;
        let with = |algo| Self::with(algo, convolution, target);
        if let Some(forced) = target.tuning.forced.conv.and_then(with) {
            return forced;
        }
        let is_grouped = convolution.conv.groups > 1;
        if is_grouped && convolution.group_channels()[0] < target.tuning.conv.min_group_channels {
            return with(Depthwise).unwrap_or(Self::Direct);
        }
        ([Pointwise, Halo, Gather, Im2col].into_iter().filter_map(with))
            .min_by_key(|choice| choice.cost(convolution, target))
            .unwrap_or(Self::Direct)
    }

    /// `None` unless the algorithm gives the right answer.
    pub fn with(algo: ConvAlgo, convolution: &Convolution, target: &Target) -> Option<Self> {
        let best_tile = |strips: Strips| {
            let count = strips.tile_channels().len();
            let is_allowed = |&tile: &usize| {
                (target.tuning.forced.tile).is_none_or(|forced| tile == forced.min(count - 1))
            };
            ((0..count).filter(is_allowed))
                .map(|tile| Self::Implicit(strips, tile))
                .min_by_key(|choice| choice.cost(convolution, target))
        };
        match algo {
            ConvAlgo::Pointwise => best_tile(Strips::for_pointwise(convolution, target)?),
            ConvAlgo::Halo => best_tile(Strips::for_halo(convolution, target)?),
            ConvAlgo::Gather => best_tile(Strips::for_gather(convolution, target)?),
            ConvAlgo::Depthwise => PlaneTile::new(convolution, target).map(Self::Depthwise),
            ConvAlgo::Im2col => gemm::supports(convolution, &target.tuning).then_some(Self::Im2col),
            ConvAlgo::Direct => Some(Self::Direct),
        }
    }

    /// In the units of the tiles' tuning.
    fn cost(&self, convolution: &Convolution, Target { arch, tuning }: &Target) -> usize {
        let Convolution { conv, src, dst, .. } = *convolution;
        let (tiles, units) = (&tuning.tiles, arch.compute_units);
        let is_fast = arch.has_matrix_cores && src.dtype != DType::F32;
        let slowness = if is_fast { 1 } else { tiles.plain_slowness };
        let ([inputs, outputs], taps) = (convolution.group_channels(), area(convolution.weights));
        let pass = |elements: usize| elements / units * tiles.store_cost + tiles.launch_cost;
        match *self {
            Self::Implicit(strips, tile) => {
                let channels = strips.tile_channels()[tile];
                let blocks = conv.groups * strips.tiles() * outputs.div_ceil(channels);
                let gathering = match strips.algo {
                    ConvAlgo::Halo => 2 * tuning.conv.gather_cost * strips.phase_count() / taps,
                    ConvAlgo::Gather => tuning.conv.gather_cost,
                    _ => 0,
                };
                let step = TILE_PIXELS * (channels * slowness + gathering)
                    + (TILE_PIXELS + channels) * tiles.staging_cost / 2;
                let depth = strips.depth(convolution);
                let tile = step * depth + TILE_PIXELS * channels * tiles.store_cost;
                let reordering = match strips.suits_weights(convolution) {
                    true => 0,
                    false => pass(2 * depth * dst.dims[1] * strips.phase_count()),
                };
                (blocks * strips.phase_count()).div_ceil(units) * tile + reordering
            }
            _ => {
                let (patches, products) = match conv.transposed {
                    true => (src.count() / inputs * outputs * taps * 2, inputs / 2),
                    false => (dst.count() / outputs * inputs * taps, outputs),
                };
                let is_plain = !conv.transposed && taps == 1 && conv.stride == [1; 2];
                let results = dst.count() * if convolution.epilogue.is_some() { 3 } else { 1 };
                patches / units * products * slowness
                    + usize::from(!is_plain) * pass(2 * patches)
                    + pass(results)
            }
        }
    }
}

impl Launcher<'_> {
    pub(in crate::lower) fn conv(&mut self, choice: &ConvChoice, op: &Op) -> Result<()> {
        let op = &Convolution::of(op).ok_or_else(|| Error::invalid(op.name, "wrong number of operands"))?;
        let sums = match choice {
            ConvChoice::Implicit(strips, tile) => {
                return self.with_epilogue(op, |it, output| it.implicit_gemm(op, strips, *tile, output))
            }
            ConvChoice::Depthwise(tile) => {
                return self.with_epilogue(op, |it, output| it.depthwise(op, tile, output))
            }
            ConvChoice::Im2col if !op.conv.transposed => self.im2col_and_gemm(op)?,
            ConvChoice::Im2col | ConvChoice::Direct => {
                let dst = &self.room_before(op.dst, op.src.dtype)?;
                match choice {
                    ConvChoice::Direct => self.direct_conv(&Convolution { dst, ..*op })?,
                    _ => self.gemm_and_col2im(&Convolution { dst, ..*op })?,
                }
                dst.clone()
            }
        };
        self.finish_epilogue(op, 0, sums)
    }
}
