//! The checks of the ops on quantized weights and on experts.

use super::verifier::Verifier;
use crate::error::Result;
use crate::ir::expr::is_pointwise_float;
use crate::ir::op::Kind;
use crate::ir::quant::QuantType;
use crate::ir::size::Size;
use crate::ir::view::{Storage, View};
use candle_kernels::hip::DType;

/// Kernels count runs of 16 weights, or of 16 activations, in 32 bits.
const MAX_ELEMENTS: usize = 1 << 35;

impl<N: Size, B: Storage<Size = N>> Verifier<'_, B> {
    fn require_float(&self, view: &View<B>) -> Result<()> {
        self.require_dtype(is_pointwise_float(view), view.dtype)
    }

    /// Planes are placed by the size of the whole buffer, so the view must be all of it.
    #[inline]
    fn require_blocks(&self, quant: QuantType, blocks: &View<B>, depth: N) -> Result<()> {
        let is_whole = blocks.dtype == DType::U8 && blocks.is_whole();
        let fits = (quant.bytes_of(depth)).is_some_and(|row| blocks.dims.last() == Some(&row));
        self.require(
            is_whole && fits,
            "the quantized weights do not fit the shapes",
        )?;
        let max_bytes = quant.bytes_of(MAX_ELEMENTS).unwrap_or_default();
        self.require(
            blocks.buffer.bytes() <= max_bytes,
            "there are more than 2^35 weights",
        )
    }

    pub(super) fn check_dequantize(&self, quant: QuantType) -> Result<()> {
        self.require_float(self.output)?;
        let (Some((blocks, ids)), &[rows, depth]) =
            (self.inputs.split_first(), &self.output.dims[..])
        else {
            return self.require(false, "the shapes do not fit");
        };
        self.require_blocks(quant, blocks, depth)?;
        let fits = match ids {
            [] => blocks.dims[0] == rows,
            [ids] => ids.dtype == DType::U32 && ids.dims[..] == [rows],
            _ => false,
        };
        self.require(fits && blocks.rank() == 2, "the shapes do not fit")
    }

    pub(super) fn check_qmatmul(&self, quant: Option<QuantType>) -> Result<()> {
        let ([src, weights, routing @ ..], &[sums, columns]) = (self.inputs, &self.output.dims[..])
        else {
            return self.require(false, "the shapes do not fit");
        };
        let (&[rows, depth], [experts @ .., weight_rows, weight_depth]) =
            (&src.dims[..], &weights.dims[..])
        else {
            return self.require(false, "the shapes do not fit");
        };
        self.require_float(src)?;
        self.require_float(self.output)?;
        match quant {
            Some(quant) => self.require_blocks(quant, weights, depth)?,
            None => {
                self.require(weights.dtype == src.dtype, "the dtypes do not match")?;
                self.require(
                    *weight_depth == depth,
                    "the input's last dimension is not the weights'",
                )?;
            }
        }
        let slots = match (self.kind, routing) {
            (Kind::GroupedMatmulSum(_), [ids, ..]) => ids.count(),
            _ => sums,
        };
        // The factors may come without output rows.
        let types: &[_] = match routing {
            [_, last] if last.dtype == DType::F32 => &[DType::U32, DType::F32],
            _ => &[DType::U32, DType::U32, DType::F32],
        };
        let routed = match (self.kind, experts, routing.len()) {
            (Kind::QMatmul(_), [], 0) => rows == slots,
            (Kind::GroupedMatmul(_), &[count], 1..=3) => count > 0 && slots.is_multiple_of(rows),
            (Kind::GroupedMatmulSum(_), &[count], given) => {
                let has_rows = given > 1 && types[1] == DType::U32;
                // Its one kernel makes no copies.
                let is_dense =
                    src.is_vectorized() && self.inputs.iter().all(|view| view.is_contiguous());
                self.require(is_dense, "the operands must be contiguous")?;
                count > 0 && given > 0 && !has_rows && slots == rows && slots.is_multiple_of(sums)
            }
            _ => false,
        };
        self.require(routed && *weight_rows == columns, "the shapes do not fit")?;
        for (view, &dtype) in routing.iter().zip(types) {
            self.require(
                view.dtype == dtype,
                "ids must be u32, and routing weights f32",
            )?;
            self.require(
                view.count() == slots,
                "there must be an id and a weight for each output row",
            )?;
        }
        self.require(
            src.count() <= MAX_ELEMENTS,
            "the input has more than 2^35 elements",
        )?;
        self.require_small([
            slots,
            depth,
            columns.saturating_mul(experts.first().copied().unwrap_or(N::ONE)),
        ])
    }
}
