//! The choice of a tiled GEMM's tile, and of how many ways it splits k.

use crate::arch::Target;
use crate::ir::DType;
use crate::lower::costs::Costs;

/// Splits of k are multiples of this, which every quantized type's block divides.
const SPLIT_UNIT: usize = 256;
const MAX_SPLITS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tiling {
    /// Its place among the shapes that were offered.
    pub shape: usize,
    pub row_tiles: usize,
    pub column_tiles: usize,
    pub splits: usize,
    pub k_per_split: usize,
}

/// `batch` matmuls of (m, k) by (k, n), or with `experts` one whose rows are shared among those.
pub struct Work {
    pub sizes: [usize; 3],
    pub batch: usize,
    pub experts: Option<usize>,
    /// Of the operands in shared memory.
    pub dtype: DType,
    pub is_quantized: bool,
    pub may_split: bool,
}

struct Cost {
    whole: f64,
    /// The least that it could be, were the products shared evenly. It grows with the splits.
    spread: f64,
}

impl Work {
    /// The fastest of `shapes`, which are rows and columns. There is at least one.
    pub fn tiling(&self, shapes: &[[usize; 2]], target: &Target) -> Tiling {
        let ([m, n, k], forced) = (self.sizes, target.tuning.forced);
        let tiling = |shape: usize, splits: usize| {
            let [rows, columns] = shapes[shape];
            let k_per_split = k.div_ceil(splits).next_multiple_of(SPLIT_UNIT);
            Tiling {
                shape,
                // Each expert may end in a part of a tile.
                row_tiles: (self.experts).map_or(m.div_ceil(rows), |experts| m / rows + experts),
                column_tiles: n.div_ceil(columns),
                splits: k.div_ceil(k_per_split),
                k_per_split,
            }
        };
        let sums_bytes = (m * n).saturating_mul(self.batch * size_of::<f64>());
        let room = target.tuning.general.scratch_bytes / sums_bytes;
        let max_splits = if self.may_split { MAX_SPLITS } else { 1 };
        let max_splits = max_splits.min(room).min(k.div_ceil(SPLIT_UNIT)).max(1);
        let or_all = |forced: Option<usize>, count: usize| match forced {
            Some(forced) => forced.min(count - 1)..forced.min(count - 1) + 1,
            None => 0..count,
        };
        let costs = Costs::new(self.dtype, target);
        let more_splits = or_all(forced.splits.map(|it| it.saturating_sub(1)), max_splits);
        let mut best = (tiling(0, 1), f64::INFINITY);
        for shape in or_all(forced.tile, shapes.len()) {
            for tiling in more_splits.clone().map(|more| tiling(shape, more + 1)) {
                let Cost { spread, whole } = self.cost(shapes[shape], &tiling, &costs);
                // This runs for each launch, so it stops once more splits could only cost more.
                if spread >= best.1 {
                    break;
                }
                if whole < best.1 {
                    best = (tiling, whole);
                }
            }
        }
        best.0
    }

    fn cost(&self, shape @ [rows, _]: [usize; 2], tiling: &Tiling, costs: &Costs) -> Cost {
        let ([m, n, k], tuning) = (self.sizes, &costs.target.tuning.tiles);
        let row_tiles = match self.experts {
            // On average the last tile of each is half full.
            Some(experts) => (m / rows + experts / 2).max(experts.min(m)),
            None => tiling.row_tiles,
        };
        let blocks = (row_tiles * tiling.column_tiles).saturating_mul(self.batch * tiling.splits);
        let [rows, columns] = shape.map(|side| side as f64);
        let decoding = f64::from(self.is_quantized) * tuning.decode_cost as f64;
        let step =
            rows * columns * costs.product + (rows + columns) * costs.staging + columns * decoding;
        let tile = step * tiling.k_per_split.min(k) as f64 + rows * columns * costs.store;
        let adding = match tiling.splits {
            1 => 0.,
            splits => {
                (splits * self.batch * m * n) as f64 / costs.units * costs.store
                    + tuning.launch_cost as f64
            }
        };
        let unsplit_blocks = (blocks / tiling.splits) as f64;
        Cost {
            spread: unsplit_blocks / costs.units * step * k as f64 + adding,
            whole: costs.rounds(blocks) * tile + adding,
        }
    }
}
