//! The batch dimensions of float matmuls.

use super::problem::MatmulProblem;
use crate::error::Result;
use crate::ir::span::{collapse, layout_of, spans_of, Span, Spans};
use crate::lower::launcher::{wide, View};
use candle_kernels::hip::args::{FastDivmod64, MatmulArgs, Matrix};

/// Destination, left and right operand, with the same batch dimensions.
pub type Operands = [View; 3];

pub fn problem_of([dst, lhs, _]: &Operands) -> MatmulProblem {
    let last = dst.rank() - 1;
    let sizes = [dst.dims[last - 1], dst.dims[last], lhs.dims[last]];
    MatmulProblem {
        widens: dst.dtype != lhs.dtype,
        ..MatmulProblem::plain(sizes, lhs.dtype)
    }
}

/// For our own kernels, which take two batch dimensions.
pub fn matmul_args(
    [dst, lhs, rhs]: [&View; 3],
    row_tiles: usize,
    column_tiles: usize,
) -> MatmulArgs {
    let matrix = |view: &View| {
        let [row_stride, column_stride] = wide(&view.strides[2..]);
        Matrix {
            data: view.address(),
            batch_strides: wide(&view.strides),
            row_stride,
            column_stride,
        }
    };
    MatmulArgs {
        dst: matrix(dst),
        lhs: matrix(lhs),
        rhs: matrix(rhs),
        m: dst.dims[2] as u64,
        n: dst.dims[3] as u64,
        k: lhs.dims[3] as u32,
        unrounded: (dst.dtype != lhs.dtype).into(),
        lanes_shift: 0,
        column_tiles: FastDivmod64::new(column_tiles),
        row_tiles: FastDivmod64::new(row_tiles),
        inner_batch: FastDivmod64::new(dst.dims[1]),
        ..MatmulArgs::default()
    }
}

/// Collapses the batch. Where it all meets one right operand, it becomes more rows.
pub fn simplify(views: [&View; 3]) -> Operands {
    let last = views[0].rank() - 1;
    let mut batch: Spans<3> = collapse(spans_of(views, last - 1));
    let [dst, lhs, _] = views;
    let mut rows = Span {
        size: dst.dims[last - 1],
        strides: [dst.strides[last - 1], lhs.strides[last - 1], 0],
    };
    if let Some(&inner) = batch.last().filter(|inner| inner.strides[2] == 0) {
        if let [merged] = collapse([inner, rows])[..] {
            rows = merged;
            batch.pop();
        }
    }
    std::array::from_fn(|operand| {
        let view = views[operand];
        let (mut dims, mut strides) = layout_of(&batch, operand);
        let (size, stride) = match operand {
            2 => (view.dims[last - 1], view.strides[last - 1]),
            _ => (rows.size, rows.strides[operand]),
        };
        dims.extend([size, view.dims[last]]);
        strides.extend([stride, view.strides[last]]);
        view.restrided(&dims, &strides)
    })
}

/// Visits matmuls that have exactly `rank` batch dimensions, looping over the shortest others.
pub fn for_each_batch(
    operands: Operands,
    rank: usize,
    visit: &mut impl FnMut(Operands) -> Result<()>,
) -> Result<()> {
    let batch = &operands[0].dims[..operands[0].rank() - 2];
    match batch
        .iter()
        .copied()
        .enumerate()
        .min_by_key(|&(_, size)| size)
    {
        Some((dim, size)) if batch.len() > rank => (0..size).try_for_each(|index| {
            let part = operands.clone().map(|mut view| {
                view.dims.remove(dim);
                view.offset += index * view.strides.remove(dim);
                view
            });
            for_each_batch(part, rank, visit)
        }),
        _ if batch.len() < rank => {
            for_each_batch(operands.map(|view| view.repeated(0, 1)), rank, visit)
        }
        _ => visit(operands),
    }
}
