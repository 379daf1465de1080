//! Checks an op when it is submitted, so that launchers and kernels can trust it, and so that a
//! mistake is reported by the call that made it.

use super::{Convolution, Indexing, Kind, Op, Reduction, Resampling};
use crate::gpu::Gpu;
use crate::{DType, Error, Normalize, Operation, Result, View};
use candle_kernels::hip::table::Gemv;

/// Kernels keep positions within a row, a plane or a dot product in 31 bits.
const MAX_EXTENT: usize = (1 << 31) - (1 << 20);

impl Op {
    pub(crate) fn check(&self, gpu: &Gpu) -> Result<()> {
        if let Kind::Attend(attention, has) = self.kind {
            return self.check_attention(attention, has, gpu);
        }
        for view in self.inputs.iter().chain([&self.output]) {
            self.require(view.buffer.is_on(gpu), "an operand is on another GPU")?;
            self.require(
                view.is_inside_buffer(),
                "an operand reaches outside its storage",
            )?;
            self.require(
                view.count() <= isize::MAX as usize,
                "an operand has too many elements",
            )?;
        }
        let laid_out = match self.kind {
            Kind::Copy | Kind::Fill(_) => true,
            Kind::Index { op, .. } if !op.picks() => self.output.is_contiguous(),
            _ => self.output.is_contiguous() && self.output.offset == 0,
        };
        self.require(laid_out, "the destination must be contiguous")?;
        match self.kind {
            Kind::Dequantize(format) => self.check_dequantize(format),
            Kind::Linear(format) => self.check_linear(format),
            _ => self.check_dtypes().and_then(|()| self.check_shapes()),
        }
    }

    #[inline]
    pub(super) fn require(&self, holds: bool, otherwise: &str) -> Result<()> {
        match holds {
            true => Ok(()),
            false => Err(self.refusal(otherwise)),
        }
    }

    #[cold]
    fn refusal(&self, reason: &str) -> Error {
        Error::invalid(self.name, format!("{reason} ({})", self.operands()))
    }

    pub(crate) fn operands(&self) -> String {
        let describe = |view: &View| format!("{}{:?}", view.dtype.name(), view.dims);
        let inputs: Vec<_> = self.inputs.iter().map(describe).collect();
        format!("{} -> {}", inputs.join(", "), describe(&self.output))
    }

    fn check_dtypes(&self) -> Result<()> {
        let supported = |takes: bool, dtype: DType| match takes {
            true => Ok(()),
            false => Err(Error::UnsupportedDType {
                op: self.name,
                dtype: dtype.name(),
            }),
        };
        let (integers, values) = match (self.kind, &self.inputs[..]) {
            (Kind::Select, [condition, values @ ..]) => (Some(condition), values),
            (Kind::Index { .. }, [values @ .., ids]) => (Some(ids), values),
            (_, values) => (None, values),
        };
        if let Some(view) = integers {
            supported(view.dtype.is_integer(), view.dtype)?;
        }
        let dtype = values.first().unwrap_or(&self.output).dtype;
        let result = match self.kind {
            Kind::Cast => self.output.dtype,
            Kind::Compare(_) => DType::U8,
            Kind::ArgSort { .. } | Kind::Reduce(Reduction::ArgMin | Reduction::ArgMax) => {
                DType::U32
            }
            _ => dtype,
        };
        let agree = values.iter().all(|view| view.dtype == dtype) && self.output.dtype == result;
        self.require(agree, "the dtypes do not match")?;
        let takes = match self.kind {
            Kind::Unary(op, _) => op.takes(dtype),
            Kind::Normalize { op, .. } => op.takes(dtype),
            Kind::Rope(op) => op.takes(dtype),
            Kind::Random { op, .. } => op.takes(dtype),
            Kind::Matmul => Gemv::Vectorized1.takes(dtype),
            _ => true,
        };
        supported(takes, dtype)
    }

    fn check_shapes(&self) -> Result<()> {
        let out = &self.output.dims[..];
        let elementwise = || self.inputs.iter().all(|view| view.dims[..] == *out);
        let fits = match (self.kind, &self.inputs[..]) {
            (Kind::Fill(_) | Kind::Random { .. }, []) => true,
            (Kind::Copy | Kind::Cast | Kind::Unary(..), [_])
            | (Kind::Binary(_) | Kind::Compare(_), [_, _])
            | (Kind::Select, [_, _, _]) => elementwise(),
            (Kind::Reduce(op), [src]) => self.reduction_fits(op, src)?,
            (Kind::Normalize { op, .. }, [src, weights @ ..]) => {
                let expected = match op {
                    Normalize::Softmax => 0,
                    Normalize::RmsNorm => 1,
                    Normalize::LayerNorm => 2,
                };
                self.has_rows(src)?
                    && weights.len() == expected
                    && weights
                        .iter()
                        .all(|view| view.dims[..] == out[out.len() - 1..])
            }
            (Kind::ArgSort { .. }, [src]) => self.has_rows(src)?,
            (Kind::Rope(_), [src, cos, sin]) => {
                matches!(*out, [a, b, c, d] if d % 2 == 0 && cos.dims[..] == [a, b, c, d / 2])
                    && src.dims[..] == *out
                    && sin.dims == cos.dims
            }
            (Kind::Index { op, dim }, [src, ids]) => self.indexing_fits(op, dim, src, ids)?,
            (Kind::Matmul, [lhs, rhs]) => match (&lhs.dims[..], &rhs.dims[..], out) {
                ([a @ .., m, k], [b @ .., depth, n], [c @ .., rows, columns]) => {
                    self.require_small([*k])?;
                    (a, b, m, k, n) == (c, c, rows, depth, columns)
                }
                _ => false,
            },
            (Kind::Convolve(conv), [src, weights]) => self.convolution_fits(conv, src, weights)?,
            (Kind::Resample(op), [src]) => self.resampling_fits(op, src)?,
            _ => false,
        };
        self.require(fits, "the shapes do not fit")
    }

    pub(super) fn require_small<const N: usize>(&self, extents: [usize; N]) -> Result<()> {
        let small = extents.iter().all(|&extent| extent <= MAX_EXTENT);
        self.require(
            small,
            "a row, plane or window of about 2^31 elements or more is too large",
        )
    }

    fn has_rows(&self, src: &View) -> Result<bool> {
        self.require_small([src.dims.last().copied().unwrap_or(0)])?;
        Ok(src.rank() > 0 && src.dims == self.output.dims)
    }

    fn reduction_fits(&self, op: Reduction, src: &View) -> Result<bool> {
        self.require(
            op == Reduction::Sum || src.count() > 0,
            "the tensor is empty",
        )?;
        let length = src.count() / self.output.count().max(1);
        let finds_position = matches!(op, Reduction::ArgMin | Reduction::ArgMax);
        self.require(
            !finds_position || length as u64 <= 1 << 32,
            "the position may not fit a u32",
        )?;
        let mut pairs = src.dims.iter().zip(&self.output.dims);
        Ok(src.rank() == self.output.rank() && pairs.all(|(from, to)| from == to || *to == 1))
    }

    fn indexing_fits(&self, op: Indexing, dim: usize, src: &View, ids: &View) -> Result<bool> {
        let out = &self.output;
        if src.rank() != out.rank() || dim >= src.rank() {
            return Ok(false);
        }
        let mut others = (0..src.rank()).filter(|&other| other != dim);
        if op.picks() {
            return Ok(ids.dims == out.dims && others.all(|d| out.dims[d] <= src.dims[d]));
        }
        self.require_small([src.dims[dim]])?;
        Ok(ids.dims == src.dims && others.all(|d| out.dims[d] == src.dims[d]))
    }

    fn convolution_fits(&self, conv: Convolution, src: &View, weights: &View) -> Result<bool> {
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
                .max(1)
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
            height * width,
            out_height * out_width,
            rows * columns,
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
        Ok(
            batch == out_batch
                && first == whole
                && second.checked_mul(conv.groups) == Some(grouped),
        )
    }

    fn resampling_fits(&self, op: Resampling, src: &View) -> Result<bool> {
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
