//! GEMV: matmuls of a few rows of floats, for operands with two batch dimensions and any strides.

use super::batch::{matmul_args, Operands};
use super::problem::MatmulProblem;
use crate::error::Result;
use crate::ir::Size;
use crate::lower::launcher::Launcher;
use candle_kernels::hip::args::{MatmulArgs, BLOCK, GEMV_AXPY_COLUMNS, GEMV_DOT_COLUMNS};
use candle_kernels::hip::table::{self, Gemv};

const THREADS: usize = BLOCK as usize;

pub fn supports<N: Size>(problem: &MatmulProblem<N>) -> bool {
    problem.has_plain_floats() && problem.is_thin()
}

impl Launcher<'_> {
    pub(super) fn gemv(&mut self, [dst, lhs, rhs]: Operands) -> Result<()> {
        let (rows, depth, columns) = (lhs.dims[2], lhs.dims[3], rhs.dims[3]);
        let tiles = dst.dims[0] * dst.dims[1];
        let by_dot = rhs.strides[3] != 1 || columns == 1;
        let (width, along) = match by_dot {
            true => (rhs.dtype.vector_size(), rhs.clone().transposed(2, 3)),
            false => (
                rhs.dtype.vector_size().min(GEMV_AXPY_COLUMNS as usize),
                rhs.clone(),
            ),
        };
        let vectorized = along.has_vector_rows(width);
        let width = if vectorized { width } else { 1 };
        let lhs = self.copy_unless(!(by_dot && vectorized) || lhs.has_vector_rows(width), &lhs)?;

        let (family, lanes, column_tiles);
        if by_dot {
            let groups = columns.div_ceil(GEMV_DOT_COLUMNS as usize);
            family = table::GEMV_DOT;
            lanes = self.lanes_along_depth(depth / width, tiles * groups, rows);
            column_tiles = (groups * lanes).div_ceil(THREADS);
        } else {
            family = table::GEMV_AXPY;
            lanes = self.lanes_along_columns(columns / width, depth, tiles);
            column_tiles = (columns / width).div_ceil(lanes);
        }
        let form = match (vectorized, rows) {
            (true, 1) => Gemv::Vectorized1,
            (true, 2) => Gemv::Vectorized2,
            (true, 3 | 4) => Gemv::Vectorized4,
            (true, _) => Gemv::Vectorized8,
            (false, 1) => Gemv::Strided1,
            (false, _) => Gemv::Strided8,
        };
        let args = MatmulArgs {
            lanes_shift: lanes.ilog2(),
            ..matmul_args([&dst, &lhs, &rhs], 1, column_tiles)
        };
        self.launch(
            &self.kernel(family, form, lhs.dtype)?,
            tiles * column_tiles * THREADS,
            &args,
        )
    }

    /// As few threads for each group of columns as fill the GPU, since their sums must be joined.
    pub(super) fn lanes_along_depth(&self, loads: usize, groups: usize, rows: usize) -> usize {
        let (min_loads, share) = if rows > 2 { (4, 8) } else { (1, 2) };
        let max = 1 << (loads / min_loads).clamp(1, THREADS).ilog2();
        let filling = (self.target.arch.resident_threads() / share)
            .div_ceil(groups)
            .next_power_of_two();
        filling.min(max).max(loads.next_power_of_two().min(16))
    }

    /// Long runs of a row where there are blocks enough, and otherwise narrower blocks.
    fn lanes_along_columns(&self, loads: usize, depth: usize, tiles: usize) -> usize {
        let blocks = 2 * self.target.arch.compute_units;
        let filling = 1 << (loads * tiles / blocks).clamp(4, 32).ilog2();
        let busy = THREADS / depth.next_power_of_two().min(THREADS);
        busy.max(filling).min(loads.next_power_of_two())
    }
}
