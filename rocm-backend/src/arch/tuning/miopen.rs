//! Which convolutions MIOpen gets. By default none, since its first use of each shape compiles
//! kernels, and can take minutes.

use super::tunable::tunables;
use candle_kernels::hip::DType;

tunables! {
    pub struct MiopenTuning as miopen for _ => {
        /// These two are for those that are neither grouped nor transposed.
        f32: bool = false, in false..=true, tries [false, true];
        halves: bool = false, in false..=true, tries [false, true];
        grouped: bool = false, in false..=true, tries [false, true];
        transposed: bool = false, in false..=true, tries [false, true];
    }
}

impl MiopenTuning {
    /// For every kind, or for none.
    pub fn all(is_used: bool) -> Self {
        Self {
            f32: is_used,
            halves: is_used,
            grouped: is_used,
            transposed: is_used,
        }
    }

    pub fn takes(&self, dtype: DType, is_transposed: bool, is_grouped: bool) -> bool {
        match dtype {
            _ if is_transposed => self.transposed,
            _ if is_grouped => self.grouped,
            DType::F32 => self.f32,
            _ => self.halves,
        }
    }
}
