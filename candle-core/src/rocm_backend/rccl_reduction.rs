//! What RCCL is given to reduce, so that the result is what Candle's own reductions would give.

use super::dtype;
use crate::{DType, Result, Tensor, D};
use rocm_backend::{Communicator, DType as Element, ReduceOp};

pub struct Reduction {
    op: ReduceOp,
    dtype: DType,
    /// The type that RCCL computes in.
    pub wide: DType,
    pub element: Element,
}

impl Reduction {
    pub fn new(op: ReduceOp, dtype: DType, name: &'static str) -> Result<Self> {
        let wide = match dtype {
            // The sum would overflow where the mean does not.
            DType::U8 if op == ReduceOp::Avg => DType::U32,
            DType::U32 | DType::I32 if op == ReduceOp::Avg => DType::I64,
            _ if Communicator::reduces(dtype::element(dtype, name)?) => dtype,
            DType::I16 => DType::I32,
            _ => DType::F32,
        };
        let element = dtype::element(wide, name)?;
        Ok(Self {
            op,
            dtype,
            wide,
            element,
        })
    }

    /// RCCL's maximum and minimum drop a NaN. So each value gets a mark beside it, which is this for
    /// a NaN and so wins over the zero of a number.
    fn nan_mark(&self) -> Option<f64> {
        match self.op {
            ReduceOp::Max if self.dtype.is_float() => Some(1.),
            ReduceOp::Min if self.dtype.is_float() => Some(-1.),
            _ => None,
        }
    }

    /// Of what [`Self::encode`] makes of a tensor of these sizes.
    pub fn dims(&self, dims: &[usize]) -> Vec<usize> {
        let marks = self.nan_mark().map(|_| 2);
        dims.iter().copied().chain(marks).collect()
    }

    /// It is contiguous.
    pub fn encode(&self, tensor: &Tensor) -> Result<Tensor> {
        let mut wide = tensor.to_dtype(self.wide)?;
        if let Some(mark) = self.nan_mark() {
            let marks = (wide.ne(&wide)?.to_dtype(self.wide)? * mark)?;
            wide = Tensor::stack(&[wide, marks], D::Minus1)?;
        }
        wide.contiguous()
    }

    pub fn decode(&self, mut reduced: Tensor) -> Result<Tensor> {
        if self.nan_mark().is_some() {
            let column = |at| reduced.narrow(D::Minus1, at, 1)?.squeeze(D::Minus1);
            let (values, marks) = (column(0)?, column(1)?);
            reduced = (marks.ne(0.)?).where_cond(&(&values * f64::NAN)?, &values)?;
        }
        reduced.to_dtype(self.dtype)
    }
}
