//! The CPU's kernels compute in the type of their operands. These run them in a wider one, and
//! round once, as GPUs and PyTorch do.

use crate::backend::BackendStorage;
use crate::composite::working_dtype;
use crate::{CpuStorage, DType, Layout, Result};

/// A running f32 sum of more terms than this loses several digits, and at 2^24 it can stall.
const MAX_F32_TERMS: usize = 1 << 16;

pub(crate) fn is_narrow(x: &CpuStorage) -> bool {
    working_dtype(x.dtype()) != x.dtype()
}

/// The type in which to add `terms` elements of `x`, if that is not their own.
pub(crate) fn sum_dtype(x: &CpuStorage, terms: usize) -> Option<DType> {
    let wide = match working_dtype(x.dtype()) {
        DType::F32 if terms > MAX_F32_TERMS => DType::F64,
        wide => wide,
    };
    (wide != x.dtype()).then_some(wide)
}

/// Runs `op` on contiguous copies of the operands in `dtype`.
pub(crate) fn in_dtype<const N: usize>(
    dtype: DType,
    operands: [(&CpuStorage, &Layout); N],
    op: impl FnOnce(&[CpuStorage], &[Layout]) -> Result<CpuStorage>,
) -> Result<CpuStorage> {
    let copies = operands.iter().map(|(x, layout)| x.to_dtype(layout, dtype));
    let layouts = operands.map(|(_, layout)| Layout::contiguous(layout.shape()));
    let result = op(&copies.collect::<Result<Vec<_>>>()?, &layouts)?;
    let count = match &result {
        CpuStorage::F64(values) => values.len(),
        other => other.as_slice::<f32>()?.len(),
    };
    result.to_dtype(&Layout::contiguous(count), operands[0].0.dtype())
}

/// Opens a method of `CpuStorage`, and calls it again in f32 if its operands are narrower.
macro_rules! in_f32 {
    ($x:ident.$method:ident($layout:ident $(, $rest:expr)*)) => {
        if $crate::cpu_precision::is_narrow($x) {
            return $crate::cpu_precision::in_dtype($crate::DType::F32, [($x, $layout)], |x, l| {
                x[0].$method(&l[0] $(, $rest)*)
            });
        }
    };
    ($x:ident.$method:ident($layout:ident; $y:ident, $y_layout:ident; $params:ident)) => {
        if $crate::cpu_precision::is_narrow($x) {
            let operands = [($x, $layout), ($y, $y_layout)];
            return $crate::cpu_precision::in_dtype($crate::DType::F32, operands, |x, l| {
                x[0].$method(&l[0], &x[1], &l[1], $params)
            });
        }
    };
}
pub(crate) use in_f32;
