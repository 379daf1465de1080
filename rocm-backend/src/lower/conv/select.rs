//! The choice of a convolution's algorithm.

use super::gemm;
use crate::arch::{ConvAlgo, Target};
use crate::error::Result;
use crate::ir::Conv;
use crate::lower::launcher::{Launcher, Op};

/// For an op with no empty operand. The direct kernels support every convolution.
pub fn select(conv: &Conv, op: &Op, Target { tuning, .. }: &Target) -> ConvAlgo {
    match gemm::supports(conv, &op.inputs[0], &op.inputs[1], tuning) {
        true => tuning.forced.conv.unwrap_or(ConvAlgo::Gemm),
        false => ConvAlgo::Direct,
    }
}

impl Launcher<'_> {
    pub(in crate::lower) fn conv(&mut self, algo: ConvAlgo, conv: &Conv, op: &Op) -> Result<()> {
        let (src, weights, dst) = (&op.inputs[0], &op.inputs[1], &op.output);
        match algo {
            ConvAlgo::Gemm if conv.transposed => self.gemm_and_col2im(conv, src, weights, dst),
            ConvAlgo::Gemm => self.im2col_and_gemm(conv, src, weights, dst),
            ConvAlgo::Direct => self.direct_conv(conv, src, weights, dst),
        }
    }
}
