//! The types and shapes of ops on ordinary tensors.

use super::verifier::Verifier;
use crate::error::Result;
use crate::ir::conv::Conv;
use crate::ir::expr::is_pointwise_float;
use crate::ir::op::{Indexing, Kind, Reduction, Resampling};
use crate::ir::size::Size;
use crate::ir::view::{product, Storage, View};
use candle_kernels::hip::table::{Gemv, Normalize};
use candle_kernels::hip::{DType, Operation};

/// A normed head's threads add their squares within the narrowest wave.
const NORM_ROPE_LANES: [usize; 6] = [1, 2, 4, 8, 16, 32];

/// Comparing slices of integers would call `memcmp`, which costs more than these few elements.
#[inline]
fn same<N: Size>(a: &[N], b: &[N]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a == b)
}

impl<N: Size, B: Storage<Size = N>> Verifier<'_, B> {
    #[inline]
    pub fn check_dtypes(&self) -> Result<()> {
        let (integers, values) = match (self.kind, self.inputs) {
            (Kind::Select, [condition, values @ ..]) => (Some(condition), values),
            (Kind::Index { .. }, [values @ .., ids]) => (Some(ids), values),
            (_, values) => (None, values),
        };
        if let Some(view) = integers {
            self.require_dtype(view.dtype.is_integer(), view.dtype)?;
        }
        let dtype = values.first().unwrap_or(self.output).dtype;
        let result = match self.kind {
            Kind::Cast => self.output.dtype,
            Kind::Pointwise(expr) | Kind::ConvEpilogue(_, expr) => expr.result(dtype),
            Kind::Moments(..) => DType::F32,
            Kind::Compare(_) => DType::U8,
            Kind::ArgSort { .. }
            | Kind::Sample(_)
            | Kind::Reduce(Reduction::ArgMin | Reduction::ArgMax) => DType::U32,
            _ => dtype,
        };
        let agrees = |(input, view): (usize, &View<B>)| match self.kind {
            Kind::Pointwise(_) | Kind::Moments(..) => is_pointwise_float(view),
            Kind::ConvEpilogue(..) => {
                is_pointwise_float(view) && (input > 1 || view.dtype == dtype)
            }
            _ if view.dtype == dtype => true,
            // Heads of f32 may have tables of halves.
            Kind::Rope(_) | Kind::NormRope(..) if input <= 2 => {
                dtype == DType::F32 && is_pointwise_float(view) && view.is_vectorized()
            }
            _ => false,
        };
        let all_agree = values.iter().enumerate().all(agrees) && self.output.dtype == result;
        self.require(all_agree, "the dtypes do not match")?;
        let is_taken = match *self.kind {
            Kind::Unary(op, _) => op.takes(dtype),
            Kind::Normalize(op, _) => op.takes(dtype),
            Kind::NormalizeBackward(..) => is_pointwise_float(self.output),
            Kind::Rope(op) | Kind::NormRope(op, _) => op.takes(dtype),
            Kind::Random { op, .. } => op.takes(dtype),
            Kind::Sample(_) => dtype == DType::F32,
            Kind::Matmul => Gemv::Vectorized1.takes(dtype),
            _ => true,
        };
        self.require_dtype(is_taken, dtype)
    }

    #[inline]
    pub fn check_shapes(&self) -> Result<()> {
        let out = &self.output.dims[..];
        let elementwise = || self.inputs.iter().all(|view| same(&view.dims, out));
        let fits = match (self.kind, self.inputs) {
            (Kind::Fill(_) | Kind::Random { .. }, []) => true,
            (Kind::Copy | Kind::Share | Kind::Cast | Kind::Unary(..), [_])
            | (Kind::Binary(_) | Kind::Compare(_), [_, _])
            | (Kind::Select, [_, _, _]) => elementwise(),
            (Kind::Pointwise(expr), inputs) => {
                let count = self.output.count();
                inputs.len() == expr.input_count() && inputs.iter().all(|x| x.count() == count)
            }
            (Kind::Moments(op, _), [src]) => {
                self.require_small([src.count()])?;
                let rows = src.dims.split_last().map(|(_, outer)| product(outer));
                *op != Normalize::Softmax && rows.is_some_and(|rows| same(out, &[rows, 2.into()]))
            }
            (Kind::Reduce(op), [src]) => self.reduction_fits(*op, src)?,
            (Kind::Normalize(op, _), [src, weights @ ..]) => {
                let expected = match op {
                    Normalize::Softmax => 0,
                    Normalize::RmsNorm => 1,
                    Normalize::LayerNorm => 2,
                };
                self.has_rows(src)?
                    && (weights.is_empty() || weights.len() == expected)
                    && (weights.iter()).all(|view| same(&view.dims, &out[out.len() - 1..]))
            }
            (Kind::NormalizeBackward(op, _), [src, gradients, scale @ ..]) => {
                self.has_rows(src)?
                    && same(&gradients.dims, out)
                    && scale.len() == usize::from(*op != Normalize::Softmax)
                    && (scale.iter()).all(|view| same(&view.dims, &out[out.len() - 1..]))
            }
            (Kind::ArgSort { .. }, [src]) => self.has_rows(src)?,
            (Kind::Sample(how), [logits]) => {
                self.require(how.top_k > 0, "top-k must be at least 1")?;
                self.require(logits.count() > 0, "there are no logits")?;
                self.require_small([logits.count()])?;
                logits.rank() == 1 && self.output.count() == 1
            }
            (Kind::Rope(_), [src, cos, sin]) => self.rope_fits(src, cos, sin),
            (Kind::NormRope(..), [src, cos, sin, gain]) => {
                self.rope_fits(src, cos, sin)
                    && same(&gain.dims, &out[3..])
                    && (self.inputs.iter().chain([self.output])).all(View::is_vectorized)
                    && (NORM_ROPE_LANES.iter())
                        .any(|lanes| out[3] == 2 * src.dtype.vector_size() * lanes)
            }
            (&Kind::Index { op, dim }, [src, ids]) => self.indexing_fits(op, dim, src, ids)?,
            (Kind::Matmul, [lhs, rhs]) => match (&lhs.dims[..], &rhs.dims[..], out) {
                ([a @ .., m, k], [b @ .., depth, n], [c @ .., rows, columns]) => {
                    self.require_small([*k])?;
                    same(a, c) && same(b, c) && (m, k, n) == (rows, depth, columns)
                }
                _ => false,
            },
            (Kind::Conv(conv), [src, weights]) => self.convolution_fits(conv, src, weights)?,
            (Kind::ConvEpilogue(conv, expr), [src, weights, others @ ..]) => {
                self.convolution_fits(conv, src, weights)?
                    && others.len() + 1 == expr.input_count()
                    && (others.iter()).all(|x| same(&x.dims, &[out[0], out[1], out[2] * out[3]]))
            }
            (Kind::Resample(op), [src]) => self.resampling_fits(*op, src)?,
            _ => false,
        };
        self.require(fits, "the shapes do not fit")
    }

    fn rope_fits(&self, src: &View<B>, cos: &View<B>, sin: &View<B>) -> bool {
        let out = self.output;
        matches!(out.dims[..], [a, b, c, d] if d % 2 == 0 && same(&cos.dims, &[a, b, c, d / 2]))
            && out.strides[3] == 1
            && same(&src.dims, &out.dims)
            && same(&sin.dims, &cos.dims)
    }

    fn has_rows(&self, src: &View<B>) -> Result<bool> {
        self.require_small([src.dims.last().copied().unwrap_or(N::ZERO)])?;
        Ok(src.rank() > 0 && same(&src.dims, &self.output.dims))
    }

    fn reduction_fits(&self, op: Reduction, src: &View<B>) -> Result<bool> {
        self.require(
            op == Reduction::Sum || src.count() > 0,
            "the tensor is empty",
        )?;
        let length = src.count() / self.output.count().max(N::ONE);
        let finds_position = matches!(op, Reduction::ArgMin | Reduction::ArgMax);
        self.require(
            !finds_position || length <= 1usize << 32,
            "the position may not fit a u32",
        )?;
        let mut pairs = src.dims.iter().zip(&self.output.dims);
        Ok(src.rank() == self.output.rank() && pairs.all(|(from, to)| from == to || *to == 1))
    }

    fn indexing_fits(
        &self,
        op: Indexing,
        dim: usize,
        src: &View<B>,
        ids: &View<B>,
    ) -> Result<bool> {
        let out = self.output;
        if src.rank() != out.rank() || dim >= src.rank() {
            return Ok(false);
        }
        let mut others = (0..src.rank()).filter(|&other| other != dim);
        if op.is_gather() {
            return Ok(ids.dims == out.dims && others.all(|d| out.dims[d] <= src.dims[d]));
        }
        self.require_small([src.dims[dim]])?;
        Ok(ids.dims == src.dims && others.all(|d| out.dims[d] == src.dims[d]))
    }

    pub(super) fn convolution_fits(
        &self,
        conv: &Conv<N>,
        src: &View<B>,
        weights: &View<B>,
    ) -> Result<bool> {
        let (
            &[batch, inputs, height, width],
            &[first, second, rows, columns],
            &[out_batch, outputs, out_height, out_width],
        ) = (&src.dims[..], &weights.dims[..], &self.output.dims[..])
        else {
            return Ok(false);
        };
        let mut steps = conv.stride.iter().chain(&conv.dilation);
        self.require(
            steps.all(|&step| step > 0),
            "stride and dilation must be at least 1",
        )?;
        for (axis, (input, output, taps)) in
            [(height, out_height, rows), (width, out_width, columns)]
                .into_iter()
                .enumerate()
        {
            let strided = (if conv.transposed { input } else { output })
                .max(N::ONE)
                .saturating_mul(conv.stride[axis]);
            let reach = taps
                .saturating_mul(conv.dilation[axis])
                .saturating_add(conv.padding[axis]);
            self.require_small([
                strided.saturating_add(reach),
                input.max(output).saturating_add(reach),
            ])?;
        }
        self.require_small([
            height.saturating_mul(width),
            out_height.saturating_mul(out_width),
            rows.saturating_mul(columns),
            inputs,
            outputs,
        ])?;
        let (whole, grouped) = if conv.transposed {
            (inputs, outputs)
        } else {
            (outputs, inputs)
        };
        let divides = conv.groups > 0 && whole % conv.groups == 0;
        self.require(divides, "the groups do not divide the channels")?;
        Ok(batch == out_batch && first == whole && second.saturating_mul(conv.groups) == grouped)
    }

    pub(super) fn resampling_fits(&self, op: Resampling<N>, src: &View<B>) -> Result<bool> {
        let (&[batch, channels, height, width], &[out_batch, out_channels, rows, columns]) =
            (&src.dims[..], &self.output.dims[..])
        else {
            return Ok(false);
        };
        self.require_small([height.saturating_mul(width), rows.saturating_mul(columns)])?;
        let inside = match op {
            Resampling::Average { window, stride } | Resampling::Max { window, stride } => {
                [(height, rows), (width, columns)]
                    .into_iter()
                    .enumerate()
                    .all(|(axis, (input, output))| {
                        let start = output.saturating_sub(1).saturating_mul(stride[axis]);
                        window[axis] > 0 && start.saturating_add(window[axis]) <= input
                    })
            }
            _ => height * width > 0 || self.output.count() == 0,
        };
        Ok(inside && (batch, channels) == (out_batch, out_channels))
    }
}
