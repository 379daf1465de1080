//! `BackendStorage`: each method builds one op value and submits it.

use super::conv::Geometry;
use super::{dtype, RocmDevice, RocmStorage};
use crate::backend::BackendStorage;
use crate::conv::{ParamsConv1D, ParamsConv2D, ParamsConvTranspose1D, ParamsConvTranspose2D};
use crate::op::{BinaryOpT, CmpOp, ReduceOp, UnaryOpT};
use crate::scalar::Scalar;
use crate::{CpuStorage, DType, Error, Layout, Result};
use rocm_backend::{
    Binary, Compare, Dims, Indexing, Kind, Operand, Reduction, Resampling, Unary, View,
};

impl RocmStorage {
    pub(super) fn unary(
        &self,
        name: &'static str,
        op: Unary,
        parameters: [f64; 2],
        layout: &Layout,
    ) -> Result<Self> {
        let src = self.operand(layout, name)?;
        let kind = match op {
            Unary::Ceil | Unary::Floor | Unary::Round if self.dtype.is_int() => Kind::Copy,
            _ => Kind::Unary(
                op,
                parameters.map(|value| dtype::parameter_bits(value, src.dtype).into()),
            ),
        };
        self.device
            .produce(name, &kind, &[src], self.dtype, layout.dims())
    }

    fn resample(
        &self,
        name: &'static str,
        op: Resampling,
        src: Operand,
        [rows, columns]: [usize; 2],
    ) -> Result<Self> {
        let dims = [src.dims[0], src.dims[1], rows, columns];
        self.device
            .produce(name, &Kind::Resample(op), &[src], self.dtype, &dims)
    }

    fn pool(
        &self,
        name: &'static str,
        op: impl Fn([usize; 2], [usize; 2]) -> Resampling,
        layout: &Layout,
        window: [usize; 2],
        stride: [usize; 2],
    ) -> Result<Self> {
        let (_, _, height, width) = layout.shape().dims4()?;
        let size = |input: usize, axis: usize| {
            Some(input.checked_sub(window[axis])?.checked_div(stride[axis])? + 1)
        };
        let (Some(rows), Some(columns)) = (size(height, 0), size(width, 1)) else {
            crate::bail!("{name}: a window of {window:?} with stride {stride:?} does not fit {height}×{width}")
        };
        self.resample(
            name,
            op(window, stride),
            self.operand(layout, name)?,
            [rows, columns],
        )
    }

    fn nearest(&self, name: &'static str, src: Operand, size: [usize; 2]) -> Result<Self> {
        let scales = [0, 1].map(|axis| (src.dims[2 + axis] as f64 / size[axis] as f64).into());
        self.resample(name, Resampling::Nearest { scales }, src, size)
    }

    fn pick(&self, op: Indexing, layout: &Layout, ids: Operand, dim: usize) -> Result<Self> {
        let inputs = [self.moved(layout, op.name())?, ids];
        self.device.produce(
            op.name(),
            &Kind::Index { op, dim },
            &inputs,
            self.dtype,
            ids.dims,
        )
    }

    fn place(
        &mut self,
        op: Indexing,
        layout: &Layout,
        ids: Operand,
        src: Operand,
        dim: usize,
    ) -> Result<()> {
        let dst = self.operand(layout, op.name())?;
        self.write(op.name(), &Kind::Index { op, dim }, &[src, ids], dst)
    }

    /// One-dimensional ids, repeated so that they run along `dim` of `dims`.
    fn ids_along(
        &self,
        op: Indexing,
        layout: &Layout,
        dims: &[usize],
        dim: usize,
    ) -> Result<View<'_>> {
        layout.shape().dims1()?;
        if dim >= dims.len() {
            return Err(Error::DimOutOfRange {
                shape: dims.into(),
                dim: dim as i32,
                op: op.name(),
            }
            .bt());
        }
        let others = dims.iter().enumerate().filter(|(other, _)| *other != dim);
        Ok(
            others.fold(self.view(layout, op.name())?, |ids, (other, &size)| {
                ids.repeated(other, size)
            }),
        )
    }

    fn to_contiguous(&self, layout: &Layout) -> Result<Self> {
        let src = self.moved(layout, "copy")?;
        self.device
            .produce("copy", &Kind::Copy, &[src], self.dtype, layout.dims())
    }
}

fn unknown(name: &str) -> Error {
    Error::Msg(format!("{name} is not implemented on ROCm")).bt()
}

impl BackendStorage for RocmStorage {
    type Device = RocmDevice;

    fn try_clone(&self, _: &Layout) -> Result<Self> {
        self.transfer_to_device(&self.device)
    }

    fn dtype(&self) -> DType {
        self.dtype
    }

    fn device(&self) -> &RocmDevice {
        &self.device
    }

    fn to_cpu_storage(&self) -> Result<CpuStorage> {
        self.download()
    }

    fn affine(&self, layout: &Layout, factor: f64, addend: f64) -> Result<Self> {
        self.unary("affine", Unary::Affine, [factor, addend], layout)
    }

    fn powf(&self, layout: &Layout, exponent: f64) -> Result<Self> {
        self.unary("powf", Unary::Powf, [exponent, 0.0], layout)
    }

    fn elu(&self, layout: &Layout, alpha: f64) -> Result<Self> {
        self.unary("elu", Unary::Elu, [alpha, 0.0], layout)
    }

    fn unary_impl<B: UnaryOpT>(&self, layout: &Layout) -> Result<Self> {
        let op = match B::NAME {
            "abs" => Unary::Abs,
            "ceil" => Unary::Ceil,
            "cos" => Unary::Cos,
            "erf" => Unary::Erf,
            "exp" => Unary::Exp,
            "floor" => Unary::Floor,
            "gelu" => Unary::Gelu,
            "gelu_erf" => Unary::GeluErf,
            "log" => Unary::Log,
            "neg" => Unary::Neg,
            "normcdf" => Unary::Normcdf,
            "recip" => Unary::Recip,
            "relu" => Unary::Relu,
            "round" => Unary::Round,
            "sigmoid" => Unary::Sigmoid,
            "sign" => Unary::Sign,
            "silu" => Unary::Silu,
            "sin" => Unary::Sin,
            "sqr" => Unary::Sqr,
            "sqrt" => Unary::Sqrt,
            "tanh" => Unary::Tanh,
            name => return Err(unknown(name)),
        };
        self.unary(B::NAME, op, [0.0; 2], layout)
    }

    fn binary_impl<B: BinaryOpT>(
        &self,
        rhs: &Self,
        lhs_layout: &Layout,
        rhs_layout: &Layout,
    ) -> Result<Self> {
        let op = match B::NAME {
            "add" => Binary::Add,
            "sub" => Binary::Sub,
            "mul" => Binary::Mul,
            "div" => Binary::Div,
            "minimum" => Binary::Minimum,
            "maximum" => Binary::Maximum,
            name => return Err(unknown(name)),
        };
        let inputs = [
            self.operand(lhs_layout, B::NAME)?,
            rhs.operand(rhs_layout, B::NAME)?,
        ];
        self.device.produce(
            B::NAME,
            &Kind::Binary(op),
            &inputs,
            self.dtype,
            lhs_layout.dims(),
        )
    }

    fn cmp(&self, op: CmpOp, rhs: &Self, lhs_layout: &Layout, rhs_layout: &Layout) -> Result<Self> {
        let (lhs, rhs) = (
            self.operand(lhs_layout, "cmp")?,
            rhs.operand(rhs_layout, "cmp")?,
        );
        let (op, inputs) = match op {
            CmpOp::Eq => (Compare::Eq, [lhs, rhs]),
            CmpOp::Ne => (Compare::Ne, [lhs, rhs]),
            CmpOp::Lt => (Compare::Lt, [lhs, rhs]),
            CmpOp::Le => (Compare::Le, [lhs, rhs]),
            CmpOp::Gt => (Compare::Lt, [rhs, lhs]),
            CmpOp::Ge => (Compare::Le, [rhs, lhs]),
        };
        self.device.produce(
            "cmp",
            &Kind::Compare(op),
            &inputs,
            DType::U8,
            lhs_layout.dims(),
        )
    }

    fn to_dtype(&self, layout: &Layout, dtype: DType) -> Result<Self> {
        let src = self.operand(layout, "to_dtype")?;
        self.device
            .produce("to_dtype", &Kind::Cast, &[src], dtype, layout.dims())
    }

    fn where_cond(
        &self,
        layout: &Layout,
        yes: &Self,
        yes_layout: &Layout,
        no: &Self,
        no_layout: &Layout,
    ) -> Result<Self> {
        let name = "where-cond";
        let inputs = [
            self.operand(layout, name)?,
            yes.operand(yes_layout, name)?,
            no.operand(no_layout, name)?,
        ];
        self.device
            .produce(name, &Kind::Select, &inputs, yes.dtype, layout.dims())
    }

    fn reduce_op(&self, op: ReduceOp, layout: &Layout, reduced: &[usize]) -> Result<Self> {
        let (reduction, dtype) = match op {
            ReduceOp::Sum => (Reduction::Sum, self.dtype),
            ReduceOp::Min => (Reduction::Min, self.dtype),
            ReduceOp::Max => (Reduction::Max, self.dtype),
            ReduceOp::ArgMin => (Reduction::ArgMin, DType::U32),
            ReduceOp::ArgMax => (Reduction::ArgMax, DType::U32),
        };
        let kept = |(dim, &size): (usize, &usize)| if reduced.contains(&dim) { 1 } else { size };
        let dims: Dims = layout.dims().iter().enumerate().map(kept).collect();
        let src = self.operand(layout, op.name())?;
        self.device
            .produce(op.name(), &Kind::Reduce(reduction), &[src], dtype, &dims)
    }

    fn conv1d(
        &self,
        layout: &Layout,
        kernel: &Self,
        kernel_layout: &Layout,
        params: &ParamsConv1D,
    ) -> Result<Self> {
        Geometry::conv1d(params, 1)?.run(self, layout, kernel, kernel_layout)
    }

    fn conv_transpose1d(
        &self,
        layout: &Layout,
        kernel: &Self,
        kernel_layout: &Layout,
        params: &ParamsConvTranspose1D,
    ) -> Result<Self> {
        Geometry::conv_transpose1d(params, 1)?.run(self, layout, kernel, kernel_layout)
    }

    fn conv2d(
        &self,
        layout: &Layout,
        kernel: &Self,
        kernel_layout: &Layout,
        params: &ParamsConv2D,
    ) -> Result<Self> {
        Geometry::conv2d(params, 1)?.run(self, layout, kernel, kernel_layout)
    }

    fn conv_transpose2d(
        &self,
        layout: &Layout,
        kernel: &Self,
        kernel_layout: &Layout,
        params: &ParamsConvTranspose2D,
    ) -> Result<Self> {
        Geometry::conv_transpose2d(params)?.run(self, layout, kernel, kernel_layout)
    }

    fn avg_pool2d(
        &self,
        layout: &Layout,
        window: (usize, usize),
        stride: (usize, usize),
    ) -> Result<Self> {
        let op = |window, stride| Resampling::Average { window, stride };
        self.pool("avg-pool2d", op, layout, window.into(), stride.into())
    }

    fn max_pool2d(
        &self,
        layout: &Layout,
        window: (usize, usize),
        stride: (usize, usize),
    ) -> Result<Self> {
        let op = |window, stride| Resampling::Max { window, stride };
        self.pool("max-pool2d", op, layout, window.into(), stride.into())
    }

    fn upsample_nearest1d(&self, layout: &Layout, length: usize) -> Result<Self> {
        let name = "upsample-nearest1d";
        layout.shape().dims3()?;
        let src = self.view(layout, name)?.repeated(2, 1);
        self.nearest(name, src.operand(), [1, length])
    }

    fn upsample_nearest2d(&self, layout: &Layout, rows: usize, columns: usize) -> Result<Self> {
        let name = "upsample-nearest2d";
        layout.shape().dims4()?;
        self.nearest(name, self.operand(layout, name)?, [rows, columns])
    }

    fn upsample_bilinear2d(
        &self,
        layout: &Layout,
        rows: usize,
        columns: usize,
        align_corners: bool,
        row_factor: Option<f64>,
        column_factor: Option<f64>,
    ) -> Result<Self> {
        let name = "upsample-bilinear2d";
        let (_, _, height, width) = layout.shape().dims4()?;
        if (height, width) == (rows, columns) {
            return self.to_contiguous(layout);
        }
        let scale = |input: usize, output: usize, factor: Option<f64>| match factor {
            _ if align_corners && output <= 1 => 0.0,
            _ if align_corners => (input as f64 - 1.0) / (output - 1) as f64,
            Some(factor) => 1.0 / factor,
            None => input as f64 / output as f64,
        };
        let scales = [
            scale(height, rows, row_factor),
            scale(width, columns, column_factor),
        ];
        let op = Resampling::Bilinear {
            scales: scales.map(Into::into),
            align_corners,
        };
        self.resample(name, op, self.operand(layout, name)?, [rows, columns])
    }

    fn gather(&self, layout: &Layout, ids: &Self, ids_layout: &Layout, dim: usize) -> Result<Self> {
        let op = Indexing::Gather;
        self.pick(op, layout, ids.operand(ids_layout, op.name())?, dim)
    }

    fn index_select(
        &self,
        ids: &Self,
        layout: &Layout,
        ids_layout: &Layout,
        dim: usize,
    ) -> Result<Self> {
        let op = Indexing::IndexSelect;
        let ids = ids.ids_along(op, ids_layout, layout.dims(), dim)?;
        self.pick(op, layout, ids.operand(), dim)
    }

    fn scatter_set(
        &mut self,
        layout: &Layout,
        ids: &Self,
        ids_layout: &Layout,
        src: &Self,
        src_layout: &Layout,
        dim: usize,
    ) -> Result<()> {
        let op = Indexing::Scatter;
        self.place(
            op,
            layout,
            ids.operand(ids_layout, op.name())?,
            src.operand(src_layout, op.name())?,
            dim,
        )
    }

    fn scatter_add_set(
        &mut self,
        layout: &Layout,
        ids: &Self,
        ids_layout: &Layout,
        src: &Self,
        src_layout: &Layout,
        dim: usize,
    ) -> Result<()> {
        let op = Indexing::ScatterAdd;
        self.place(
            op,
            layout,
            ids.operand(ids_layout, op.name())?,
            src.operand(src_layout, op.name())?,
            dim,
        )
    }

    fn index_add(
        &self,
        layout: &Layout,
        ids: &Self,
        ids_layout: &Layout,
        src: &Self,
        src_layout: &Layout,
        dim: usize,
    ) -> Result<Self> {
        let op = Indexing::IndexAdd;
        let ids = ids.ids_along(op, ids_layout, src_layout.dims(), dim)?;
        let src = src.operand(src_layout, op.name())?;
        let mut sums = self.to_contiguous(layout)?;
        sums.place(
            op,
            &Layout::contiguous(layout.shape()),
            ids.operand(),
            src,
            dim,
        )?;
        Ok(sums)
    }

    fn matmul(
        &self,
        rhs: &Self,
        (_, rows, columns, depth): (usize, usize, usize, usize),
        lhs_layout: &Layout,
        rhs_layout: &Layout,
    ) -> Result<Self> {
        let batch = &lhs_layout.dims()[..lhs_layout.dims().len().saturating_sub(2)];
        let with_batch =
            |matrix: [usize; 2]| -> Dims { batch.iter().copied().chain(matrix).collect() };
        let (lhs, rhs_view) = (
            self.operand(lhs_layout, "matmul")?,
            rhs.operand(rhs_layout, "matmul")?,
        );
        // Candle asks only that the two batches are equally large.
        let (copy, dims);
        let rhs = match rhs_view.dims.strip_suffix(&[depth, columns]) == Some(batch) {
            true => rhs_view,
            false => {
                (copy, dims) = (rhs.to_contiguous(rhs_layout)?, with_batch([depth, columns]));
                Operand::contiguous(&copy.buffer, rhs_view.dtype, &dims)
            }
        };
        self.device.produce(
            "matmul",
            &Kind::Matmul,
            &[lhs, rhs],
            self.dtype,
            &with_batch([rows, columns]),
        )
    }

    fn copy_strided_src(&self, dst: &mut Self, dst_offset: usize, layout: &Layout) -> Result<()> {
        let element = dtype::moved_element(dst.dtype, "copy")?;
        let from = self.moved(layout, "copy")?;
        if dst_offset == 0 && dst.shares_rows_of(from, None)? {
            return Ok(());
        }
        let to = Operand {
            offset: dst_offset,
            ..Operand::contiguous(&dst.buffer, element, layout.dims())
        };
        dst.write("copy", &Kind::Copy, &[from], to)
    }

    fn copy2d(
        &self,
        dst: &mut Self,
        rows: usize,
        columns: usize,
        src_pitch: usize,
        dst_pitch: usize,
        src_offset: usize,
        dst_offset: usize,
    ) -> Result<()> {
        let (name, dims) = ("copy2d", [rows, columns]);
        let strides = [[src_pitch, 1], [dst_pitch, 1]];
        let from = Operand {
            buffer: &self.buffer,
            dtype: dtype::moved_element(self.dtype, name)?,
            offset: src_offset,
            dims: &dims,
            strides: Some(&strides[0]),
        };
        let spans_all = rows.checked_mul(dst_pitch) == Some(dst.buffer.bytes() / from.dtype.size());
        if dst_offset == 0 && spans_all && dst.shares_rows_of(from, Some(rows))? {
            return Ok(());
        }
        let to = Operand {
            buffer: &dst.buffer,
            dtype: dtype::moved_element(dst.dtype, name)?,
            offset: dst_offset,
            dims: &dims,
            strides: Some(&strides[1]),
        };
        dst.write(name, &Kind::Copy, &[from], to)
    }

    fn const_set(&mut self, value: Scalar, layout: &Layout) -> Result<()> {
        let op = "const_set";
        if value.dtype() != self.dtype {
            return Err(Error::DTypeMismatchBinaryOp {
                lhs: self.dtype,
                rhs: value.dtype(),
                op,
            }
            .bt());
        }
        let kind = Kind::Fill(dtype::bits(value).into());
        self.write(op, &kind, &[], self.operand(layout, op)?)
    }
}
