//! The costs of a tuning, as the choices of tiles and of algorithms add them up.

use crate::arch::Target;
use crate::ir::DType;

/// For operands of one type. They are floats, so that no size can overflow them.
pub struct Costs<'a> {
    pub target: &'a Target,
    pub units: f64,
    pub product: f64,
    pub staging: f64,
    pub store: f64,
    /// What an element of the type costs in memory, in halves.
    width: f64,
}

impl<'a> Costs<'a> {
    pub fn new(dtype: DType, target: &'a Target) -> Self {
        let (tuning, width) = (&target.tuning.tiles, dtype.size() as f64 / 2.);
        let is_fast = target.arch.has_matrix_cores && dtype.size() == 2;
        Self {
            target,
            units: target.arch.compute_units as f64,
            product: if is_fast {
                1.
            } else {
                tuning.plain_slowness as f64
            },
            staging: tuning.staging_cost as f64,
            store: tuning.store_cost as f64,
            width,
        }
    }

    /// The blocks that the busiest compute unit gets.
    pub fn rounds(&self, blocks: usize) -> f64 {
        blocks.div_ceil(self.target.arch.compute_units) as f64
    }

    /// A launch that reads or writes so many elements.
    pub fn pass(&self, elements: f64) -> f64 {
        elements / self.units * self.width * self.store / 2.
            + self.target.tuning.tiles.launch_cost as f64
    }

    /// A multiply-add in a large GEMM: rocBLAS's, which is taken to hide its staging, or ours.
    pub fn whole_product(&self, dtype: DType, widens: bool) -> f64 {
        const TILE_SIDE: f64 = 128.;
        match self.target.tuning.blas.takes(dtype, widens) {
            true => self.product,
            false => self.product + 2. * self.staging / TILE_SIDE,
        }
    }
}
