//! Copies between any two layouts, and fills.

use super::joint::{collapse, layout_of, spans_of, Joint, Span};
use super::map::common_packet;
use super::Launcher;
use crate::{DType, Result, View};
use candle_kernels::hip::args::{
    ElementwiseArgs, FastDivmod, TransposeArgs, BLOCK, TRANSPOSE_SIDE, TRANSPOSE_TILE,
};
use candle_kernels::hip::table::{self, Access};

/// With a shorter side, tiles are mostly empty and the strided kernel does better.
const MIN_SIDE: usize = 16;

/// The dimension along which the last operand is contiguous, if that is not the innermost one.
fn contiguous_across<const N: usize>(spans: &[Span<N>]) -> Option<usize> {
    let (inner, outer) = spans.split_last()?;
    let across = outer
        .iter()
        .position(|span| span.strides[N - 1] == 1 && span.size >= MIN_SIDE);
    across.filter(|_| inner.strides[N - 1] > 1 && inner.size >= MIN_SIDE)
}

pub fn is_transposed(view: &View) -> bool {
    contiguous_across(&collapse(spans_of([view], view.rank()))).is_some()
}

fn access(packed: bool) -> Access {
    if packed {
        Access::Vectorized
    } else {
        Access::Strided
    }
}

impl Launcher<'_> {
    pub(super) fn copy(&mut self, src: &View, dst: &View) -> Result<()> {
        let packet = common_packet(&[dst, src]);
        let kernel = self.kernel(table::COPY, access(packet.is_some()), src.dtype.bits())?;
        Joint::new([dst, src])?.for_each_piece(self.limits.piece, &mut |piece| {
            let dst_is_dense = piece
                .spans
                .last()
                .is_some_and(|inner| inner.strides[0] == 1);
            match contiguous_across(&piece.spans).filter(|_| dst_is_dense) {
                Some(across) => self.transpose(piece.clone(), across, src.dtype),
                None => self.map(&kernel, packet, ElementwiseArgs::default(), piece),
            }
        })
    }

    pub(super) fn fill(&mut self, bits: u64, dst: &View) -> Result<()> {
        let joint = Joint::new([dst])?.sorted();
        let (dims, strides) = layout_of(&joint.spans, 0);
        let packet = common_packet(&[&dst.restrided(&dims, &strides)]);
        let kernel = self.kernel(table::FILL, access(packet.is_some()), dst.dtype.bits())?;
        self.map(
            &kernel,
            packet,
            ElementwiseArgs {
                scalars: [bits, 0],
                ..ElementwiseArgs::default()
            },
            &joint,
        )
    }

    fn transpose(&mut self, mut batch: Joint<2>, across: usize, dtype: DType) -> Result<()> {
        let rows = batch.spans.remove(batch.spans.len() - 1);
        let columns = batch.spans.remove(across);
        let (src_pitch, dst_pitch) = (rows.strides[1], columns.strides[0]);
        let packet = dtype.vector_size();
        let starts = batch
            .addresses
            .map(|address| address.0 as usize / dtype.size());
        let mut steps = [rows.size, columns.size, src_pitch, dst_pitch]
            .into_iter()
            .chain(starts)
            .chain(batch.spans.iter().flat_map(|span| span.strides));
        let packed = steps.all(|step| step.is_multiple_of(packet));
        let side = if packed {
            TRANSPOSE_SIDE as usize * packet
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
        let kernel = self.kernel(table::TRANSPOSE, access(packed), dtype.bits())?;
        self.launch(
            &kernel,
            batch.count() * row_tiles * column_tiles * BLOCK as usize,
            &args,
        )
    }
}
