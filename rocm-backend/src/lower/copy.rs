//! Copies between any two layouts, and fills.

use super::launcher::{Launcher, View};
use super::strided::StridedIter;
use super::vectorize::{common_width, contiguous_across, uneven_width};
use crate::error::Result;
use crate::ir::span::layout_of;
use crate::ir::DType;
use candle_kernels::hip::args::{
    ElementwiseArgs, FastDivmod, TransposeArgs, BLOCK, TRANSPOSE_SIDE, TRANSPOSE_TILE,
};
use candle_kernels::hip::table::{self, Access, EvenAccess};

fn access(vectorized: bool) -> EvenAccess {
    if vectorized {
        EvenAccess::Vectorized
    } else {
        EvenAccess::Strided
    }
}

impl Launcher<'_> {
    pub(super) fn copy(&mut self, src: &View, dst: &View) -> Result<()> {
        let width = common_width(&[dst, src]);
        if let (None, Some(width)) = (width, uneven_width(&[dst, src], self.target)) {
            let kernel = self.kernel(table::COPY, Access::Uneven, src.dtype.bits())?;
            return self.elementwise_uneven(&kernel, 0, width, [dst, src]);
        }
        let how = width.map_or(Access::Strided, |_| Access::Vectorized);
        let kernel = self.kernel(table::COPY, how, src.dtype.bits())?;
        StridedIter::new([dst, src]).for_each_piece(self.target.arch.limits.piece, &mut |piece| {
            let dst_is_dense = piece
                .spans
                .last()
                .is_some_and(|inner| inner.strides[0] == 1);
            match contiguous_across(&piece.spans, &self.target.tuning).filter(|_| dst_is_dense) {
                Some(across) => self.transpose(piece.clone(), across, src.dtype),
                None => self.elementwise(&kernel, width, ElementwiseArgs::default(), piece),
            }
        })
    }

    pub(super) fn fill(&mut self, bits: u64, dst: &View) -> Result<()> {
        let iter = StridedIter::new([dst]).sorted();
        let (dims, strides) = layout_of(&iter.spans, 0);
        let width = common_width(&[&dst.restrided(&dims, &strides)]);
        let kernel = self.kernel(table::FILL, access(width.is_some()), dst.dtype.bits())?;
        self.elementwise(
            &kernel,
            width,
            ElementwiseArgs {
                scalars: [bits, 0],
                ..ElementwiseArgs::default()
            },
            &iter,
        )
    }

    fn transpose(&mut self, mut batch: StridedIter<2>, across: usize, dtype: DType) -> Result<()> {
        let rows = batch.spans.remove(batch.spans.len() - 1);
        let columns = batch.spans.remove(across);
        let (src_pitch, dst_pitch) = (rows.strides[1], columns.strides[0]);
        let width = dtype.vector_size();
        let starts = batch
            .addresses
            .map(|address| address.0 as usize / dtype.size());
        let mut steps = [rows.size, columns.size, src_pitch, dst_pitch]
            .into_iter()
            .chain(starts)
            .chain(batch.spans.iter().flat_map(|span| span.strides));
        let vectorized = steps.all(|step| step.is_multiple_of(width));
        let side = if vectorized {
            TRANSPOSE_SIDE as usize * width
        } else {
            TRANSPOSE_TILE as usize
        };
        let (row_tiles, column_tiles) = (rows.size.div_ceil(side), columns.size.div_ceil(side));
        let args = TransposeArgs {
            dst: batch.operand(0),
            src: batch.operand(1),
            rows: rows.size as u32,
            columns: columns.size as u32,
            src_pitch: src_pitch as u32,
            dst_pitch: dst_pitch as u32,
            row_tiles: FastDivmod::new(row_tiles as u32),
            column_tiles: FastDivmod::new(column_tiles as u32),
        };
        let kernel = self.kernel(table::TRANSPOSE, access(vectorized), dtype.bits())?;
        self.launch(
            &kernel,
            batch.count() * row_tiles * column_tiles * BLOCK as usize,
            &args,
        )
    }
}
