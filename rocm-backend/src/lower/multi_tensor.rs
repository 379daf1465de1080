//! Independent elementwise ops on small tensors in one launch, as in an optimizer's step.

use super::launcher::{Launcher, Op};
use super::pointwise::encode;
use crate::arch::Target;
use crate::error::Result;
use crate::ir::{self, DType, Expr, Kind, Size, Storage};
use candle_kernels::hip::args::{
    FastDivmod, MultiTensorArgs, PeriodicInput, BLOCK, MAX_MULTI_TENSOR_JOBS,
};
use candle_kernels::hip::table;

/// After how many elements the view repeats, if it is contiguous but for leading broadcasts.
fn period<N: Size, B: Storage<Size = N>>(view: &ir::View<B>) -> Option<N> {
    let mut axes = view.axes().rev().filter(|&(size, _)| size > 1).peekable();
    let mut period = N::ONE;
    while let Some((size, _)) = axes.next_if(|&(_, stride)| stride == period) {
        period = period * size;
    }
    axes.all(|(_, stride)| stride == 0).then_some(period)
}

/// Whether the kernel can take `op` beside `members`.
pub fn joins_multi_tensor<B: Storage>(
    members: &[&ir::Op<B>],
    op: &ir::Op<B>,
    target: &Target,
) -> bool {
    let max_elements = target.tuning.elementwise.max_multi_tensor_elements;
    // A copy must keep the bits of a NaN, which a pass through f32 would not.
    members.len() < MAX_MULTI_TENSOR_JOBS as usize
        && !matches!(op.kind, Kind::Copy)
        && op.as_expr().is_some()
        && op.output.count() > 0
        && op.output.count() <= max_elements.min(target.arch.limits.piece)
        && op.output.is_contiguous()
        && op.inputs.iter().all(|view| period(view).is_some())
}

impl Launcher<'_> {
    pub(super) fn multi_tensor(&mut self, ops: &[Op]) -> Result<()> {
        let (mut args, mut blocks) = (MultiTensorArgs::default(), 1);
        for (job, op) in args.jobs.iter_mut().zip(ops) {
            (job.dst, job.dst_type) = (op.output.address(), op.output.dtype as u32);
            job.count = op.output.count() as u32;
            job.expr = encode(&op.as_expr().unwrap_or(Expr::IDENTITY));
            for (input, view) in job.inputs.iter_mut().zip(&op.inputs) {
                *input = PeriodicInput {
                    data: view.address(),
                    dtype: view.dtype as u32,
                    period: FastDivmod::new(period(view).unwrap_or(1) as u32),
                };
            }
            blocks = blocks.max(job.count.div_ceil(BLOCK));
        }
        args.blocks_per_job = FastDivmod::new(blocks);
        let kernel = self.kernel(table::MULTI_TENSOR, table::MultiTensor::Any, DType::U8)?;
        self.launch_blocks(&kernel, ops.len() * blocks as usize, BLOCK as usize, &args)
    }
}
