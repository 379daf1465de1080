//! For which types rocBLAS is faster than our GEMM.

use super::tunable::tunables;
use candle_kernels::hip::DType;

tunables! {
    pub struct BlasTuning as blas for _ => {
        f64: bool = true, in false..=true, tries [false, true];
        f32: bool = true, in false..=true, tries [false, true];
        f16: bool = true, in false..=true, tries [false, true];
        bf16: bool = true, in false..=true, tries [false, true];
        f16_to_f32: bool = true, in false..=true, tries [false, true];
        bf16_to_f32: bool = true, in false..=true, tries [false, true];
    }
}

impl BlasTuning {
    /// For every type, or for none.
    pub fn all(is_used: bool) -> Self {
        Self {
            f64: is_used,
            f32: is_used,
            f16: is_used,
            bf16: is_used,
            f16_to_f32: is_used,
            bf16_to_f32: is_used,
        }
    }

    /// Whether it gets products of `operands`, whose result is of that type or else f32.
    pub fn takes(&self, operands: DType, widens: bool) -> bool {
        match (operands, widens) {
            (DType::F16, false) => self.f16,
            (DType::F16, true) => self.f16_to_f32,
            (DType::BF16, false) => self.bf16,
            (DType::BF16, true) => self.bf16_to_f32,
            (DType::F64, _) => self.f64,
            _ => self.f32,
        }
    }
}
