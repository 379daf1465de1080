//! Reductions. Any set of dimensions is brought to the form (outer, length, inner).

use super::launcher::{address_of, Launcher, View};
use super::row_order::RowOrder;
use crate::arch::Target;
use crate::error::Result;
use crate::ir::span::{collapse, spans_of, Span, Spans};
use crate::ir::{DType, Dims, Reduction};
use candle_kernels::hip::args::{FastDivmod64, ReduceArgs, BLOCK};
use candle_kernels::hip::table::{self, Reduce};

const THREADS: usize = BLOCK as usize;
/// Keeps positions in 32 bits, and each thread's running sum short enough to stay accurate.
const MAX_STEPS: usize = 1 << 12;

/// What a pass reads or writes. Both views have the same layout.
#[derive(Clone, Copy)]
struct Found<'a> {
    values: Option<&'a View>,
    positions: Option<&'a View>,
}

impl Launcher<'_> {
    pub(super) fn reduce(&mut self, reduction: Reduction, src: &View, dst: &View) -> Result<()> {
        let is_reduced = |dim: &usize| src.dims[*dim] != dst.dims[*dim];
        let (reduced, kept): (Dims, Dims) = (0..src.rank()).partition(is_reduced);
        let runs = |dims: &Dims| -> Spans<1> {
            collapse(dims.iter().map(|&dim| Span {
                size: src.dims[dim],
                strides: [src.strides[dim]],
            }))
        };
        let (lines, along) = (runs(&kept), runs(&reduced));

        if reduction == Reduction::Sum && along.len() > 1 {
            // The innermost run first, into unrounded sums, and then the others.
            let (mut dims, mut left) = (src.dims.clone(), along[along.len() - 1].size);
            for &dim in reduced.iter().rev() {
                if left > 1 {
                    left /= std::mem::replace(&mut dims[dim], 1);
                }
            }
            let partial = self.scratch(src.dtype.accumulator(), &dims)?;
            self.reduce(reduction, src, &partial)?;
            return self.reduce(reduction, &partial, dst);
        }

        let one = Span {
            size: 1,
            strides: [0],
        };
        let (outer, inner) = match lines[..] {
            [] => (one, one),
            [inner] => (one, inner),
            [.., outer, inner] => (outer, inner),
        };
        let src = if lines.len() <= 2 && along.len() <= 1 {
            let spans = [outer, along.first().copied().unwrap_or(one), inner];
            src.restrided(
                &spans.map(|span| span.size),
                &spans.map(|span| span.strides[0]),
            )
        } else {
            let spans: Spans<1> = spans_of([src], src.rank()).collect();
            let order = kept.iter().chain(&reduced).map(|&dim| spans[dim]);
            let (dims, strides): (Dims, Dims) =
                order.map(|span| (span.size, span.strides[0])).unzip();
            let permuted = src.restrided(&dims, &strides);
            let rows = self.contiguous(&permuted)?;
            rows.reshaped(&[dst.count(), src.count() / dst.count(), 1])
        };

        self.reduce_middle(reduction, &src, dst, None)
    }

    /// Of three dimensions. With an `order`, the middle one is contiguous.
    pub(super) fn reduce_middle(
        &mut self,
        reduction: Reduction,
        src: &View,
        dst: &View,
        order: Option<RowOrder>,
    ) -> Result<()> {
        let values = Found {
            values: Some(dst),
            positions: None,
        };
        let positions = Found {
            values: None,
            positions: Some(dst),
        };
        let (op, found) = match reduction {
            Reduction::Sum => (Reduce::Sum, values),
            Reduction::Min => (Reduce::Min, values),
            Reduction::Max => (Reduce::Max, values),
            Reduction::ArgMin => (Reduce::Min, positions),
            Reduction::ArgMax => (Reduce::Max, positions),
        };
        let pass = match order.or_else(|| usual_order(src, self.target)) {
            Some(order) => Pass::in_order(src, order),
            None => Pass::new(src, self.target),
        };
        self.reduce_pass(op, src, None, found, pass)
    }

    /// Reduces the middle of three dimensions. `carried` holds an earlier pass's positions.
    fn reduce_pass(
        &mut self,
        op: Reduce,
        src: &View,
        carried: Option<&View>,
        dst: Found,
        pass: Pass,
    ) -> Result<()> {
        let [outer, length, inner] = [0, 1, 2].map(|dim| src.dims[dim]);
        let splits = length.div_ceil(pass.chunk);

        // Where a split line's results go, and how the next pass sees them.
        let mut partial = |needed: bool, dtype| match pass.form {
            Form::Rows => (self.scratch_if(needed, dtype, &[outer, inner, splits]))
                .map(|partial| partial.map(|view| view.transposed(1, 2))),
            _ => self.scratch_if(needed, dtype, &[outer, splits, inner]),
        };
        let kept_as = if op == Reduce::Sum {
            src.dtype.accumulator()
        } else {
            src.dtype
        };
        let values = partial(splits > 1, kept_as)?;
        let positions = partial(splits > 1 && dst.positions.is_some(), DType::U32)?;
        let found = match splits {
            1 => dst,
            _ => Found {
                values: values.as_ref(),
                positions: positions.as_ref(),
            },
        };

        let args = ReduceArgs {
            src: src.address(),
            values: address_of(found.values),
            positions: address_of(found.positions),
            carried: address_of(carried),
            value_type: found.values.unwrap_or(src).dtype as u32,
            lanes_shift: pass.lanes.ilog2(),
            chunk: pass.chunk as u32,
            singly: pass.singly.into(),
            length: length as u64,
            outer: outer as u64,
            inner: FastDivmod64::new(inner),
            splits: FastDivmod64::new(splits),
            inner_tiles: FastDivmod64::new(pass.inner_tiles),
            outer_stride: src.strides[0] as u64,
            length_stride: src.strides[1] as u64,
            inner_stride: src.strides[2] as u64,
        };
        let family = match pass.form {
            Form::Rows => table::REDUCE_ROWS,
            Form::Columns => table::REDUCE_COLUMNS,
            Form::Strided => table::REDUCE_STRIDED,
        };
        self.launch(
            &self.kernel(family, op, src.dtype)?,
            pass.threads * splits,
            &args,
        )?;
        match &values {
            Some(values) => self.reduce_pass(
                op,
                values,
                positions.as_ref(),
                dst,
                Pass::new(values, self.target),
            ),
            None => Ok(()),
        }
    }
}

/// Little work takes the order of a generated kernel, so that fusion seldom changes a sum's bits.
fn usual_order(src: &View, Target { arch, .. }: &Target) -> Option<RowOrder> {
    let (length, width) = (src.dims[1], src.dtype.vector_size());
    let width = if length.is_multiple_of(width) {
        width
    } else {
        1
    };
    let is_little = src.strides[1] == 1 && src.count() / width < arch.resident_threads();
    RowOrder::new([src.count() / length, length], width, arch).filter(|_| is_little)
}

#[derive(Clone, Copy)]
enum Form {
    Rows,
    Columns,
    Strided,
}

struct Pass {
    form: Form,
    lanes: usize,
    inner_tiles: usize,
    /// For each split of the lines.
    threads: usize,
    chunk: usize,
    singly: bool,
}

impl Pass {
    fn in_order(src: &View, order: RowOrder) -> Self {
        Self {
            form: Form::Rows,
            lanes: order.lanes,
            inner_tiles: 1,
            threads: src.dims[0] * src.dims[2] * order.lanes,
            chunk: src.dims[1],
            singly: order.width == 1,
        }
    }

    fn new(src: &View, target: &Target) -> Self {
        let (capacity, min_loads) = (
            target.arch.resident_threads(),
            target.tuning.general.reduce_loads,
        );
        let [outer, length, inner] = [0, 1, 2].map(|dim| src.dims[dim]);
        let width = src.dtype.vector_size();
        // `step` is how far the threads that share a line advance with one load each.
        let (form, lanes, inner_tiles, threads, step);
        if src.strides[1] == 1 {
            let loads = if outer * inner * THREADS < capacity {
                1
            } else {
                min_loads
            };
            form = Form::Rows;
            lanes = 1 << (length / (width * loads)).clamp(1, THREADS).ilog2();
            (inner_tiles, threads, step) = (1, outer * inner * lanes, lanes * width);
        } else {
            let vectorized = src.has_vector_rows(width);
            let columns = if vectorized { inner / width } else { inner };
            let rows = 1 << (length / min_loads).clamp(1, THREADS / 32).ilog2();
            form = if vectorized {
                Form::Columns
            } else {
                Form::Strided
            };
            lanes = columns.next_power_of_two().min(THREADS / rows);
            inner_tiles = columns.div_ceil(lanes);
            (threads, step) = (outer * inner_tiles * THREADS, THREADS / lanes);
        }
        // A split costs a second launch, so it must leave each thread several rounds of loads.
        let steps = length.div_ceil(step);
        let splits = (2 * capacity / threads).min(steps / (4 * min_loads)).max(1);
        let chunk = steps
            .div_ceil(splits)
            .next_multiple_of(min_loads)
            .min(MAX_STEPS)
            * step;
        Self {
            form,
            lanes,
            inner_tiles,
            threads,
            chunk,
            singly: false,
        }
    }
}
