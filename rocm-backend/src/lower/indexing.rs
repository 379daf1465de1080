//! Gathers and scatters.

use super::launcher::{address_of, Launcher, View};
use super::strided::StridedIter;
use super::vectorize::suits_one_piece;
use crate::error::Result;
use crate::ir::{DType, Indexing};
use candle_kernels::hip::args::{
    FastDivmod, FastDivmod64, GatherArgs, Ids, ScatterArgs, ELEMENTS_PER_THREAD, MAX_RANK,
};
use candle_kernels::hip::table::{self, Gather, GatherRows, Scatter};

const VECTOR_BYTES: usize = 16;

impl Launcher<'_> {
    /// What a kernel needs to check `ids` against `limit`, if there are any.
    pub(super) fn id_check(&mut self, op: Indexing, ids: Option<&View>, limit: usize) -> Ids {
        Ids {
            fault: ids.map(|_| self.stream.fault_cell()).unwrap_or_default(),
            limit: limit as u64,
            dtype: ids.map_or(DType::U32, |ids| ids.dtype) as u32,
            op: op as u32,
        }
    }

    pub(super) fn gather(
        &mut self,
        op: Indexing,
        dim: usize,
        src: &View,
        ids: &View,
        dst: &View,
    ) -> Result<()> {
        let check = self.id_check(op, Some(ids), src.dims[dim]);
        let mut at_id_zero = src.restrided(&dst.dims, &src.strides);
        let mut id_stride = std::mem::take(&mut at_id_zero.strides[dim]);
        let mut iter = StridedIter::new([dst, &at_id_zero, ids]);

        // Where one id picks a whole aligned row, the row moves in vectors.
        let width = VECTOR_BYTES / src.dtype.size();
        let whole = |n: usize| n.is_multiple_of(width);
        let (mut share, mut row_length) = (ELEMENTS_PER_THREAD as usize, 1);
        let is_one_piece = iter.spans.len() <= MAX_RANK as usize
            && [dst, src, ids]
                .iter()
                .all(|view| suits_one_piece(view, self.target));
        let kernel = match &mut iter.spans[..] {
            [outer @ .., row]
                if row.strides == [1, 1, 0]
                    && [row.size, id_stride, src.offset].into_iter().all(whole)
                    && outer.iter().all(|span| whole(span.strides[1])) =>
            {
                row.size /= width;
                id_stride /= width;
                for span in outer {
                    span.strides[..2]
                        .iter_mut()
                        .for_each(|stride| *stride /= width);
                }
                iter.element_sizes[..2].fill(VECTOR_BYTES);
                self.kernel(table::GATHER, Gather::Vectors, DType::U8)?
            }
            [.., row] if row.strides == [1, 1, 0] && row.size >= width && is_one_piece => {
                (share, row_length) = (src.dtype.vector_size(), row.size);
                self.kernel(table::GATHER_UNEVEN, GatherRows::Rows, src.dtype.bits())?
            }
            _ => self.kernel(table::GATHER, Gather::Elements, src.dtype.bits())?,
        };
        iter.spans.retain(|span| span.size != 1);
        iter.for_each_piece(self.target.arch.limits.piece, &mut |piece| {
            let [dst, src, ids] = [0, 1, 2].map(|index| piece.operand(index));
            let args = GatherArgs {
                count: piece.count() as u32,
                id_stride: id_stride as u64,
                row: FastDivmod::new(row_length as u32),
                check,
                dst,
                src,
                ids,
            };
            self.launch(&kernel, piece.count().div_ceil(share), &args)
        })
    }

    pub(super) fn scatter(
        &mut self,
        op: Indexing,
        dim: usize,
        src: &View,
        ids: &View,
        dst: &View,
    ) -> Result<()> {
        if src.count() == 0 {
            return Ok(());
        }
        let length = src.dims[dim];
        let left: usize = src.dims[..dim].iter().product();
        let right = src.count() / (left * length);
        let src = self.contiguous(src)?;

        // The ids as (left, right, length) lines: just one, if all are the same.
        let one_line = (0..ids.rank()).all(|d| d == dim || ids.strides[d] == 0 || ids.dims[d] == 1);
        let lines = match one_line {
            true => ids.restrided(&[1, 1, length], &[0, 0, ids.strides[dim]]),
            false => self
                .contiguous(ids)?
                .reshaped(&[left, length, right])
                .transposed(1, 2),
        };
        let is_sorted = length > self.target.tuning.general.max_searched_ids;
        let order = self.scratch_if(is_sorted, DType::U32, &lines.dims)?;
        let lines = self.copy_unless(order.is_none() || lines.is_contiguous(), &lines)?;
        if let Some(order) = &order {
            self.arg_sort(false, &lines, order)?;
        }
        let id_stride = |d: usize| {
            if lines.dims[d] == 1 {
                0
            } else {
                lines.strides[d] as u64
            }
        };

        let width = src.dtype.vector_size();
        let vectorized = one_line
            && [right, src.offset, dst.offset]
                .iter()
                .all(|n| n.is_multiple_of(width));
        let (form, dtype, width) = match op {
            Indexing::Scatter => (Scatter::Set, src.dtype.bits(), 1),
            _ if vectorized => (Scatter::AddVectors, src.dtype, width),
            _ => (Scatter::Add, src.dtype, 1),
        };
        let threads = src.count() / width;
        let args = ScatterArgs {
            dst: dst.address(),
            src: src.address(),
            ids: lines.address(),
            order: address_of(order.as_ref()),
            count: threads as u64,
            length: FastDivmod64::new(length),
            right: FastDivmod64::new(right / width),
            id_strides: [0, 2, 1].map(id_stride),
            check: self.id_check(op, Some(ids), dst.dims[dim]),
        };
        self.launch(&self.kernel(table::SCATTER, form, dtype)?, threads, &args)
    }
}
