//! What a check consists of.

use super::inputs::Inputs;
use candle_core::{DType, Tensor};

pub type Outputs = candle_core::Result<Vec<Tensor>>;

/// The same code runs on both devices.
pub struct Check {
    pub name: &'static str,
    pub dtypes: &'static [DType],
    /// What the method may lose beyond the dtype's rounding, as a share of the largest value.
    pub loss: f64,
    pub run: fn(&mut Inputs) -> Outputs,
}

pub const FLOATS: &[DType] = &[DType::F32, DType::F16, DType::BF16, DType::F64];
pub const UP_TO_F32: &[DType] = &[DType::F32, DType::F16, DType::BF16];
pub const NUMBERS: &[DType] = &[
    DType::F32,
    DType::F16,
    DType::BF16,
    DType::F64,
    DType::U8,
    DType::U32,
    DType::I64,
];
