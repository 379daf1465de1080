//! Cross-entropy, and the gradients of softmax and the norms.

use crate::error::Result;
use crate::ir::{Indexing, Normalize, Operation};
use crate::lower::launcher::{address_of, Launcher, View};
use crate::lower::row_order::RowOrder;
use candle_kernels::hip::args::{
    CrossEntropyArgs, NormalizeBackwardArgs, BLOCK, MAX_BLOCK, NORMALIZE_VECTORS_PER_THREAD,
};
use candle_kernels::hip::table::{self, CrossEntropy, NormalizeBackward};

impl Launcher<'_> {
    pub(in crate::lower) fn normalize_backward(
        &mut self,
        (op, epsilon): (Normalize, f32),
        inputs: &[View],
        dst: &View,
        order: Option<RowOrder>,
    ) -> Result<()> {
        let length = dst.dims[dst.rank() - 1];
        let (rows, vector) = (dst.count() / length, dst.dtype.vector_size());
        let width = if length.is_multiple_of(vector) {
            vector
        } else {
            1
        };
        let widest = RowOrder {
            lanes: BLOCK as usize,
            width,
        };
        let own = || RowOrder::new([rows, length], width, &self.target.arch);
        let RowOrder { lanes, width } = order.or_else(own).unwrap_or(widest);

        let inputs = inputs.iter().map(|view| self.aligned(view));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let args = NormalizeBackwardArgs {
            dst: dst.address(),
            values: inputs[0].address(),
            gradients: inputs[1].address(),
            scale: address_of(inputs.get(2).map(|view| &**view)),
            rows: rows as u64,
            length: length as u32,
            lanes_shift: lanes.ilog2(),
            epsilon,
        };
        let family = match width {
            1 => table::NORMALIZE_BACKWARD_UNALIGNED,
            _ => table::NORMALIZE_BACKWARD,
        };
        let kernel = self.kernel(family, NormalizeBackward::ALL[op.index()], dst.dtype)?;
        self.launch(&kernel, rows * lanes, &args)
    }

    /// With a `scale`, the gradient.
    pub(super) fn cross_entropy(
        &mut self,
        logits: &View,
        targets: &View,
        scale: Option<&View>,
        dst: &View,
    ) -> Result<()> {
        let (logits, targets) = (self.aligned(logits)?, self.contiguous(targets)?);
        let (rows, length, width) = (logits.dims[0], logits.dims[1], logits.dtype.vector_size());
        // Each element before the first whole vector or after the last needs a lane.
        let lanes = (length / width).div_ceil(NORMALIZE_VECTORS_PER_THREAD as usize);
        let lanes = (lanes.next_power_of_two()).clamp(2 * width, MAX_BLOCK as usize);
        let args = CrossEntropyArgs {
            dst: dst.address(),
            logits: logits.address(),
            targets: targets.address(),
            scale: address_of(scale),
            check: self.id_check(Indexing::Target, Some(&targets), length),
            rows: rows as u64,
            length: length as u32,
            lanes_shift: lanes.ilog2(),
        };
        let pass = scale.map_or(CrossEntropy::Loss, |_| CrossEntropy::Backward);
        let kernel = self.kernel(table::CROSS_ENTROPY, pass, logits.dtype)?;
        let block_size = lanes.max(BLOCK as usize);
        let blocks = (rows * lanes).div_ceil(block_size);
        self.launch_blocks(&kernel, blocks, block_size, &args)
    }
}
