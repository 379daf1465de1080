//! The checks of the ops on stored weights.

use super::Op;
use crate::{DType, Error, Format, Result, View};

/// Kernels count runs of 16 weights, or of 16 activations, in 32 bits.
const MAX_ELEMENTS: u64 = 1 << 35;

impl Op {
    fn require_float(&self, view: &View) -> Result<()> {
        match view.dtype {
            DType::F32 | DType::F16 | DType::BF16 => Ok(()),
            other => Err(Error::UnsupportedDType {
                op: self.name,
                dtype: other.name(),
            }),
        }
    }

    /// Planes are placed by the size of the whole buffer, so the view must be all of it.
    fn require_blocks(&self, format: Format, blocks: &View, depth: usize) -> Result<()> {
        let whole = blocks.dtype == DType::U8
            && blocks.is_contiguous()
            && blocks.count() == blocks.buffer.bytes();
        let row_bytes = depth / format.block_weights() * format.block_bytes();
        let fits =
            depth.is_multiple_of(format.block_weights()) && blocks.dims.last() == Some(&row_bytes);
        self.require(whole && fits, "the quantized weights do not fit the shapes")?;
        let weights = blocks.count() / format.block_bytes() * format.block_weights();
        self.require(
            weights as u64 <= MAX_ELEMENTS,
            "there are more than 2^35 weights",
        )
    }

    pub(super) fn check_dequantize(&self, format: Format) -> Result<()> {
        self.require_float(&self.output)?;
        let (Some((blocks, ids)), &[rows, depth]) =
            (self.inputs.split_first(), &self.output.dims[..])
        else {
            return self.require(false, "the shapes do not fit");
        };
        self.require_blocks(format, blocks, depth)?;
        let fits = match ids {
            [] => blocks.dims[0] == rows,
            [ids] => ids.dtype == DType::U32 && ids.dims[..] == [rows],
            _ => false,
        };
        self.require(fits && blocks.rank() == 2, "the shapes do not fit")
    }

    pub(super) fn check_linear(&self, format: Option<Format>) -> Result<()> {
        let ([src, weights, routing @ ..], &[slots, columns]) =
            (&self.inputs[..], &self.output.dims[..])
        else {
            return self.require(false, "the shapes do not fit");
        };
        let (&[rows, depth], [experts @ .., weight_rows, weight_depth]) =
            (&src.dims[..], &weights.dims[..])
        else {
            return self.require(false, "the shapes do not fit");
        };
        self.require_float(src)?;
        self.require_float(&self.output)?;
        match format {
            Some(format) => self.require_blocks(format, weights, depth)?,
            None => {
                self.require(weights.dtype == src.dtype, "the dtypes do not match")?;
                self.require(
                    *weight_depth == depth,
                    "the input's last dimension is not the weights'",
                )?;
            }
        }
        let routed = match experts {
            [] => routing.is_empty() && rows == slots,
            [count] => !routing.is_empty() && *count > 0 && slots.is_multiple_of(rows),
            _ => false,
        };
        self.require(routed && *weight_rows == columns, "the shapes do not fit")?;
        for (view, dtype) in routing.iter().zip([DType::U32, DType::U32, DType::F32]) {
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
            src.count() as u64 <= MAX_ELEMENTS,
            "the input has more than 2^35 elements",
        )?;
        self.require_small([
            slots,
            depth,
            columns.saturating_mul(experts.iter().product()),
        ])
    }
}
