//! The choice of a convolution's algorithm.

use super::depthwise::PlaneTile;
use super::geometry::{area, Convolution};
use super::implicit::{Strips, TILE_PIXELS};
use super::{gemm, miopen};
use crate::arch::{ConvAlgo, Target};
use crate::error::{Error, Result};
use crate::hip::ConvProblem;
use crate::lower::costs::Costs;
use crate::lower::launcher::{Launcher, Op};

#[derive(Clone, Copy, Debug)]
pub enum ConvChoice {
    /// With a place among its `tile_channels`.
    Implicit(Strips, usize),
    Depthwise(PlaneTile),
    Im2col,
    Direct,
    Miopen(ConvProblem),
}

impl ConvChoice {
    /// For an op with no empty operand. The direct kernels support every convolution.
    pub fn new(convolution: &Convolution, target: &Target) -> Self {
        let Convolution { conv, src, .. } = *convolution;
        let (tuning, is_grouped) = (&target.tuning, conv.groups > 1);
        let wants_miopen = tuning.miopen.takes(src.dtype, conv.transposed, is_grouped);
        let asked = [tuning.forced.conv, wants_miopen.then_some(ConvAlgo::Miopen)];
        (asked.into_iter().flatten())
            .find_map(|algo| Self::with(algo, convolution, target))
            .unwrap_or_else(|| Self::own(convolution, target))
    }

    /// The best of our own.
    fn own(convolution: &Convolution, target: &Target) -> Self {
        use ConvAlgo::*;
        let with = |algo| Self::with(algo, convolution, target);
        let is_grouped = convolution.conv.groups > 1;
        if is_grouped && convolution.group_channels()[0] < target.tuning.conv.min_group_channels {
            return with(Depthwise).unwrap_or(Self::Direct);
        }
        ([Pointwise, Halo, Gather, Im2col]
            .into_iter()
            .filter_map(with))
        .min_by_key(|choice| choice.cost(convolution, target) as u64)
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
                .min_by_key(|choice| choice.cost(convolution, target) as u64)
        };
        match algo {
            ConvAlgo::Pointwise => best_tile(Strips::for_pointwise(convolution, target)?),
            ConvAlgo::Halo => best_tile(Strips::for_halo(convolution, target)?),
            ConvAlgo::Gather => best_tile(Strips::for_gather(convolution, target)?),
            ConvAlgo::Depthwise => PlaneTile::new(convolution, target).map(Self::Depthwise),
            ConvAlgo::Im2col => gemm::supports(convolution, &target.tuning).then_some(Self::Im2col),
            ConvAlgo::Direct => Some(Self::Direct),
            ConvAlgo::Miopen => miopen::problem(convolution, target).map(Self::Miopen),
        }
    }

    /// In the units of the tiles' tuning.
    fn cost(&self, convolution: &Convolution, target: &Target) -> f64 {
        let costs = Costs::new(convolution.src.dtype, target);
        match *self {
            Self::Implicit(strips, tile) => implicit_cost(convolution, &strips, tile, &costs),
            _ => im2col_cost(convolution, &costs),
        }
    }
}

fn implicit_cost(convolution: &Convolution, strips: &Strips, tile: usize, costs: &Costs) -> f64 {
    let (channels, phases) = (strips.tile_channels()[tile], strips.phase_count() as f64);
    let gathering = costs.target.tuning.conv.gather_cost as f64;
    let taps = area(convolution.weights) as f64 / phases;
    let per_pixel = match strips.algo {
        ConvAlgo::Halo => costs.staging / 3. + gathering / taps,
        ConvAlgo::Gather => gathering,
        _ => costs.staging,
    };
    let (pixels, rows) = (TILE_PIXELS as f64, channels as f64);
    let step = pixels * (rows * costs.product + per_pixel) + rows * costs.staging;
    let depth = strips.depth(convolution) as f64;
    // A phase's outputs are not neighbours.
    let storing = pixels * rows * costs.store * (1. + phases.min(2.));
    let channel_tiles = convolution.group_channels()[1].div_ceil(channels);
    let blocks = convolution.conv.groups * strips.tiles() * channel_tiles * strips.phase_count();
    let reordering = match strips.suits_weights(convolution) {
        true => 0.,
        false => costs.pass(2. * depth * phases * convolution.dst.dims[1] as f64),
    };
    costs.rounds(blocks) * (step * depth + storing) + reordering
}

fn im2col_cost(convolution: &Convolution, costs: &Costs) -> f64 {
    let Convolution { conv, src, dst, .. } = *convolution;
    let (pixels, inputs) = match conv.transposed {
        true => (src.count() / src.dims[1], dst.dims[1]),
        false => (dst.count() / dst.dims[1], src.dims[1]),
    };
    let patches = pixels as f64 * inputs as f64 * area(convolution.weights) as f64;
    let products = pixels as f64 * convolution.weights.count() as f64;
    let is_joined = gemm::joins_images(convolution, costs.target);
    let patch_accesses = match conv.transposed {
        true => 2. * src.dtype.accumulator().size() as f64 / src.dtype.size() as f64,
        false if convolution.is_pointwise() && !is_joined => 0.,
        // The GEMM's products hide most of its reads.
        false => 1.25,
    };
    let has_last_pass = (is_joined && !conv.transposed) || convolution.epilogue.is_some();
    let pass_if = |elements: f64| {
        if elements > 0. {
            costs.pass(elements)
        } else {
            0.
        }
    };
    products / costs.units * costs.whole_product(src.dtype, conv.transposed)
        + costs.pass((src.count() + dst.count()) as f64)
        + pass_if(patch_accesses * patches)
        + pass_if(f64::from(has_last_pass) * 3. * dst.count() as f64)
}

impl Launcher<'_> {
    pub(in crate::lower) fn conv(&mut self, choice: &ConvChoice, op: &Op) -> Result<()> {
        let convolution = Convolution::of(op)
            .ok_or_else(|| Error::invalid(op.name, "wrong number of operands"))?;
        self.convolve(choice, &convolution)
    }

    fn convolve(&mut self, choice: &ConvChoice, op: &Convolution) -> Result<()> {
        let depth = self.stream.scratch_depth();
        let sums = match choice {
            ConvChoice::Miopen(problem) => match self.miopen_conv(op, problem)? {
                Some(sums) => sums,
                None => {
                    self.stream.truncate_scratch(depth);
                    return self.convolve(&ConvChoice::own(op, self.target), op);
                }
            },
            ConvChoice::Implicit(strips, tile) => {
                return self
                    .with_epilogue(op, |it, output| it.implicit_gemm(op, strips, *tile, output))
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
