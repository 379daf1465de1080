//! Quantized weights written out as bf16, part by part, for a float GEMM.

use super::problem::MatmulProblem;
use crate::error::Result;
use crate::ir::{DType, QuantType, Size};
use crate::lower::launcher::{parts, Launcher, View};

pub fn supports<N: Size>(problem: &MatmulProblem<N>) -> bool {
    problem.quant.is_some() && problem.experts.is_none()
}

impl Launcher<'_> {
    pub(super) fn dequant_gemm(
        &mut self,
        quant: QuantType,
        src: &View,
        blocks: &View,
        dst: &View,
    ) -> Result<()> {
        let (n, k) = (dst.dims[1], src.dims[1]);
        let mut halves = src.clone();
        if src.dtype != DType::BF16 {
            halves = self.scratch(DType::BF16, &src.dims)?;
            self.scoped(|launcher| launcher.cast(src, &halves))?;
        }
        let max_columns =
            (self.target.tuning.general.scratch_bytes / DType::BF16.size() / k).max(1);
        parts(n, max_columns, 8).try_for_each(|(first, count)| {
            self.scoped(|launcher| {
                let weights = launcher.scratch(DType::BF16, &[count, k])?;
                launcher.dequantize(quant, blocks, first, None, &weights)?;
                launcher.float_linear(&halves, &weights, &dst.clone().narrowed(1, first, count))
            })
        })
    }
}
