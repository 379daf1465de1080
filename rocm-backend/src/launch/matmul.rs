//! Matrix products: our kernels for a few rows or columns, and for the rest rocBLAS, or our tiled
//! kernel where rocBLAS cannot serve the GPU.

use super::few_rows::MOST_ROWS;
use super::joint::{collapse, layout_of, spans_of, Span, Spans};
use super::{wide, Launcher};
use crate::error::notice;
use crate::gpu::Queue;
use crate::runtime::{Blas, Gemm, GemmOperand};
use crate::trace::traced;
use crate::{arch, DType, Error, Result, View};
use candle_kernels::hip::args::{FastDivmod64, MatmulArgs, Matrix};
use std::sync::Once;

/// More rocBLAS calls than this cost more than copying an operand so that one call will do.
const MOST_CALLS: usize = 8;
/// Elements of a left operand that are held in f32 at a time: 128 MiB.
const MOST_WIDENED: usize = 32 << 20;

/// Destination, left and right operand, with the same batch dimensions.
pub type Product = [View; 3];

impl Launcher<'_> {
    pub(super) fn has_blas(&mut self) -> bool {
        self.limits.use_blas && self.queue.blas(self.gpu).is_some()
    }

    /// Attention's weights over thousands of keys are subnormal in f16, and gfx90a's matrix cores
    /// take those for zero. So there a product is done in f32 if it may be with attention's values:
    /// a batch of matrices that are neither shared nor transposed.
    pub(super) fn callers_matmul(&mut self, lhs: &View, rhs: &View, dst: &View) -> Result<()> {
        let last = rhs.rank() - 1;
        let may_be_values =
            rhs.strides[last] == 1 && rhs.strides[..last - 1].iter().any(|&s| s != 0);
        let is_large = dst.dims[last - 1].min(dst.dims[last]) > MOST_ROWS;
        let flushes = arch::flushes_subnormal_halves(&self.gpu.info.target);
        if flushes && lhs.dtype == DType::F16 && may_be_values && is_large {
            return self.matmul_in_f32(lhs, rhs, dst);
        }
        self.matmul(lhs, rhs, dst)
    }

    fn matmul_in_f32(&mut self, lhs: &View, rhs: &View, dst: &View) -> Result<()> {
        let (wide_rhs, sums) = (
            self.scratch(DType::F32, &rhs.dims),
            self.scratch(DType::F32, &dst.dims),
        );
        self.cast(rhs, &wide_rhs)?;
        let dim = dst.rank() - 2;
        let rows = dst.dims[dim];
        let slab = (MOST_WIDENED / (lhs.count() / rows)).max(1);
        for start in (0..rows).step_by(slab) {
            let part = |view: &View| view.clone().narrowed(dim, start, slab.min(rows - start));
            let narrow = part(lhs);
            let wide_lhs = self.scratch(DType::F32, &narrow.dims);
            self.cast(&narrow, &wide_lhs)?;
            self.matmul(&wide_lhs, &wide_rhs, &part(&sums))?;
        }
        self.cast(&sums, dst)
    }

    /// The rows of `dst` are contiguous. It may be f32 for half operands.
    pub(super) fn matmul(&mut self, lhs: &View, rhs: &View, dst: &View) -> Result<()> {
        let [dst, lhs, rhs] = simplify([dst, lhs, rhs]);
        let (rows, columns) = (dst.rank() - 2, dst.rank() - 1);

        if dst.dims[columns] <= MOST_ROWS && dst.dims[columns] < dst.dims[rows] {
            let flipped = [dst, rhs, lhs].map(|view| view.transposed(rows, columns));
            return for_each_batch(flipped, 2, &mut |product| self.few_rows(product));
        }
        if dst.dims[rows] <= MOST_ROWS {
            return for_each_batch([dst, lhs, rhs], 2, &mut |product| self.few_rows(product));
        }

        if !self.has_blas() {
            return for_each_batch([dst, lhs, rhs], 2, &mut |product| self.tiled_gemm(product));
        }

        let batch = &dst.dims[..rows];
        let calls = batch.iter().product::<usize>() / batch.iter().max().unwrap_or(&1);
        let usable = |view: &View| {
            let scattered =
                collapse(spans_of([view], rows)).len() > 1 && !view.strides[..rows].contains(&0);
            blas_layout(view).is_some() && !(scattered && calls > MOST_CALLS)
        };
        let lhs = self.copy_unless(usable(&lhs), &lhs)?;
        let rhs = self.copy_unless(usable(&rhs), &rhs)?;
        for_each_batch(simplify([&dst, &lhs, &rhs]), 1, &mut |product| {
            self.gemm(product)
        })
    }

    /// For one batch dimension.
    fn gemm(&mut self, [dst, lhs, rhs]: Product) -> Result<()> {
        let (side, most) = (self.limits.gemm_side, self.limits.gemm_batch);
        let pitch_bytes = (dst.strides[1] * dst.dtype.size()).max(1);
        let rows = (self.limits.gemm_bytes / pitch_bytes).clamp(1, side);
        for (dim, limit) in [most, rows, side].into_iter().enumerate() {
            let size = dst.dims[dim];
            if size > limit {
                let part = size.div_ceil(size.div_ceil(limit));
                return (0..size).step_by(part).try_for_each(|start| {
                    // The left operand has no columns of the result, and the right one no rows.
                    let cut = |view: &View, has: bool| match has {
                        true => view.clone().narrowed(dim, start, part.min(size - start)),
                        false => view.clone(),
                    };
                    self.gemm([cut(&dst, true), cut(&lhs, dim != 2), cut(&rhs, dim != 1)])
                });
            }
        }
        let unusable = || Error::invalid(self.op_name, "rocBLAS cannot take an operand's layout");
        let operand = |view: &View| {
            let (transposed, pitch) = blas_layout(view).ok_or_else(unusable)?;
            let batch_stride = view.strides[0] as i64;
            Ok(GemmOperand {
                address: view.address()?,
                dtype: view.dtype,
                transposed,
                pitch,
                batch_stride,
            })
        };
        let gemm = Gemm {
            dst: operand(&dst)?,
            lhs: operand(&lhs)?,
            rhs: operand(&rhs)?,
            batch: dst.dims[0] as i32,
            rows: dst.dims[1] as i32,
            columns: dst.dims[2] as i32,
            depth: lhs.dims[2] as i32,
        };
        let Queue {
            blas: Some(Some(blas)),
            trace,
            ..
        } = self.queue
        else {
            return Err(unusable());
        };
        // SAFETY: the operands are parts of views that `Op::check` found inside their buffers.
        let multiply = || unsafe { blas.gemm(&gemm) };
        match traced(trace, self.op_name, || "rocBLAS".into(), multiply) {
            Err(error) if Blas::declined(&error) => {
                static NOTICE: Once = Once::new();
                NOTICE.call_once(|| {
                    notice(format_args!(
                        "our own kernels do the products that rocBLAS fails: {error}"
                    ))
                });
                self.tiled_gemm([dst, lhs, rhs].map(|view| view.repeated(0, 1)))
            }
            outcome => outcome.inspect(|()| self.counters.blas_calls += 1),
        }
    }
}

/// For our own kernels, which take two batch dimensions.
pub fn product_args(
    [dst, lhs, rhs]: [&View; 3],
    row_tiles: usize,
    column_tiles: usize,
) -> Result<MatmulArgs> {
    let matrix = |view: &View| {
        let [row_stride, column_stride] = wide(&view.strides[2..]);
        Ok(Matrix {
            data: view.address()?,
            batch_strides: wide(&view.strides),
            row_stride,
            column_stride,
        })
    };
    Ok(MatmulArgs {
        dst: matrix(dst)?,
        lhs: matrix(lhs)?,
        rhs: matrix(rhs)?,
        m: dst.dims[2] as u64,
        n: dst.dims[3] as u64,
        k: lhs.dims[3] as u32,
        unrounded: (dst.dtype != lhs.dtype).into(),
        lanes_shift: 0,
        column_tiles: FastDivmod64::new(column_tiles),
        row_tiles: FastDivmod64::new(row_tiles),
        inner_batch: FastDivmod64::new(dst.dims[1]),
    })
}

/// Whether the matrices are transposed, and their pitch.
fn blas_layout(view: &View) -> Option<(bool, i32)> {
    let pitch = |lines: usize, along: usize| {
        let pitch = if view.dims[lines] == 1 {
            view.dims[along]
        } else {
            view.strides[lines]
        };
        let dense = view.strides[along] == 1 || view.dims[along] == 1;
        i32::try_from(pitch)
            .ok()
            .filter(|_| dense && pitch >= view.dims[along])
    };
    let (rows, columns) = (view.rank() - 2, view.rank() - 1);
    (pitch(rows, columns).map(|pitch| (false, pitch)))
        .or_else(|| Some((true, pitch(columns, rows)?)))
}

/// Collapses the batch. Where it all meets one right operand, it becomes more rows.
fn simplify(views: [&View; 3]) -> Product {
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

/// Visits products that have exactly `rank` batch dimensions, looping over the shortest others.
fn for_each_batch(
    product: Product,
    rank: usize,
    visit: &mut impl FnMut(Product) -> Result<()>,
) -> Result<()> {
    let batch = &product[0].dims[..product[0].rank() - 2];
    match batch
        .iter()
        .copied()
        .enumerate()
        .min_by_key(|&(_, size)| size)
    {
        Some((dim, size)) if batch.len() > rank => (0..size).try_for_each(|index| {
            let part = product.clone().map(|mut view| {
                view.dims.remove(dim);
                view.offset += index * view.strides.remove(dim);
                view
            });
            for_each_batch(part, rank, visit)
        }),
        _ if batch.len() < rank => {
            for_each_batch(product.map(|view| view.repeated(0, 1)), rank, visit)
        }
        _ => visit(product),
    }
}
