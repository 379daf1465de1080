//! Our tiled product, for operands with two batch dimensions and any strides.

use super::matmul::{product_args, Product};
use super::Launcher;
use crate::{Result, View};
use candle_kernels::hip::args::{BLOCK, GEMM_TILE};
use candle_kernels::hip::table::{self, Gemm};

/// What a thread loads of an operand that has to be turned.
const TURNED_BYTES: usize = 8;

/// For lines whose last dimension is the depth. `None` if they cannot be loaded in packets.
fn needs_turning(lines: &View) -> Option<bool> {
    if lines.is_packed() {
        return Some(false);
    }
    let across = lines.clone().transposed(2, 3);
    across
        .has_packed_rows(TURNED_BYTES / lines.dtype.size())
        .then_some(true)
}

impl Launcher<'_> {
    pub(super) fn tiled_gemm(&mut self, [dst, lhs, rhs]: Product) -> Result<()> {
        let form = match (
            needs_turning(&lhs),
            needs_turning(&rhs.clone().transposed(2, 3)),
        ) {
            (Some(false), Some(false)) => Gemm::NT,
            (Some(true), Some(false)) => Gemm::TT,
            (Some(false), Some(true)) => Gemm::NN,
            (Some(true), Some(true)) => Gemm::TN,
            _ => Gemm::Strided,
        };
        let [row_tiles, column_tiles] =
            [2, 3].map(|dim| dst.dims[dim].div_ceil(GEMM_TILE as usize));
        let blocks = dst.dims[0] * dst.dims[1] * row_tiles * column_tiles;
        let args = product_args([&dst, &lhs, &rhs], row_tiles, column_tiles)?;
        self.launch(
            &self.kernel(table::GEMM, form, lhs.dtype)?,
            blocks * BLOCK as usize,
            &args,
        )
    }
}
