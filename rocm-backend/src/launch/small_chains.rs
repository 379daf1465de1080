//! Independent elementwise ops on small tensors in one launch, as in an optimizer's step.

use super::Launcher;
use crate::op::Chain;
use crate::{DType, Kind, Op, Result, View};
use arrayvec::ArrayVec;
use candle_kernels::hip::args::{
    FastDivmod, MultiTensorArgs, PeriodicInput, BLOCK, MAX_MULTI_TENSOR_JOBS,
};
use candle_kernels::hip::table;

/// With more, an element a thread costs more than a launch.
const MOST_ELEMENTS: usize = 1 << 16;

#[derive(Default)]
pub struct SmallChains<'a>(ArrayVec<(&'a Op, Chain), { MAX_MULTI_TENSOR_JOBS as usize }>);

/// After how many elements the view repeats, if it is contiguous but for leading broadcasts.
fn period(view: &View) -> Option<usize> {
    let axes = view.dims.iter().zip(&view.strides).rev();
    let mut axes = axes.filter(|(&size, _)| size > 1).peekable();
    let mut period = 1;
    while let Some((size, _)) = axes.next_if(|(_, &stride)| stride == period) {
        period *= size;
    }
    axes.all(|(_, &stride)| stride == 0).then_some(period)
}

impl<'a> SmallChains<'a> {
    /// Whether the op could join, if `is_ready` agrees. If so it has.
    pub fn admit(&mut self, op: &'a Op, is_ready: impl FnOnce() -> bool) -> bool {
        // A copy must keep the bits of a NaN.
        let fits = !self.0.is_full()
            && !matches!(op.kind, Kind::Copy)
            && (1..=MOST_ELEMENTS).contains(&op.output.count());
        let chain = fits.then(|| Chain::of(op)).flatten().filter(|_| {
            op.output.is_contiguous()
                && op.inputs.iter().all(|view| period(view).is_some())
                && is_ready()
        });
        chain.map(|chain| self.0.push((op, chain))).is_some()
    }
}

impl Launcher<'_> {
    pub fn run_small_chains(&mut self, SmallChains(ops): &SmallChains) -> Result<()> {
        let (mut args, mut blocks) = (MultiTensorArgs::default(), 1);
        for (job, (op, chain)) in args.jobs.iter_mut().zip(ops) {
            (job.dst, job.dst_type) = (op.output.address()?, op.output.dtype as u32);
            (job.count, job.expr) = (op.output.count() as u32, chain.0);
            for (input, view) in job.inputs.iter_mut().zip(&op.inputs) {
                *input = PeriodicInput {
                    data: view.address()?,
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
