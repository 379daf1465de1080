//! Linear layers of one input that share a launch with each other and with the ops around them.

use super::group::{Groups, LinearOutput};
use super::linear_kernel::{LinearChoice, LinearKernel};
use super::routed::routing_of;
use super::{gemm_small, gemv_linear};
use crate::arch::{MatmulAlgo, Target};
use crate::error::Result;
use crate::ir::{Indexing, Kind};
use crate::lower::launcher::{address_of, Launcher, Op};
use candle_kernels::hip::args::{Address, FastDivmod, LinearArgs, BLOCK};

/// A launch with all of its arguments but the addresses.
#[derive(Debug)]
pub struct LinearLaunch {
    kernel: LinearKernel,
    pub args: LinearArgs,
    groups: Groups,
    staged_bytes: usize,
    /// The place of one of its matmuls among the ops.
    matmul: usize,
}

impl LinearLaunch {
    pub fn all(ops: &[Op], outputs: &[LinearOutput], target: &Target) -> Vec<Self> {
        let choices = LinearChoice::all(ops, outputs, target);
        let alone = |choice: &LinearChoice| &outputs[choice.outputs.clone()];
        (choices.iter())
            .map(|choice| Self::new(choice, ops, [outputs, alone(choice)], target))
            .collect()
    }

    /// The same for a generated kernel that does them all at once, so that they share the GPU.
    pub fn side_by_side(ops: &[Op], outputs: &[LinearOutput], target: &Target) -> Vec<Self> {
        (LinearChoice::all(ops, outputs, target).iter())
            .map(|choice| Self::new(choice, ops, [outputs; 2], target))
            .collect()
    }

    /// It takes the step's outputs, and those that fill the GPU together with its own.
    pub(super) fn new(
        choice: &LinearChoice,
        ops: &[Op],
        [outputs, together]: [&[LinearOutput]; 2],
        target: &Target,
    ) -> Self {
        let (kernel, problem) = (choice.kernel, &choice.problem);
        let (matmul, rows) = (
            outputs[choice.outputs.start].matmuls[0],
            problem.m / problem.summed,
        );
        let mut args = LinearArgs {
            dtype: problem.dtype as u32,
            m: rows as u32,
            k: problem.k as u32,
            ..LinearArgs::default()
        };
        let (mut lines_per_block, mut row_tiles) = (gemm_small::SIDE, rows.div_ceil(kernel.rows));
        if kernel.algo != MatmulAlgo::GemmSmall {
            let pairs = together.iter().map(|output| output.lines(ops).div_ceil(2));
            let sizes = [pairs.sum(), together.len()];
            let are_paired = together.iter().all(LinearOutput::is_paired);
            let pairs =
                gemv_linear::pairs_per_block((kernel.algo, problem), sizes, are_paired, target);
            args.lanes_shift = gemv_linear::lanes(problem, &target.arch).ilog2();
            (args.pairs_per_block, lines_per_block) = (pairs as u32, 2 * pairs);
        }
        args.row_tiles = FastDivmod::new(row_tiles as u32);
        // The rows of a mixture are spread over all the groups, and tiles of rows within each.
        let mut copies = 1;
        if kernel.algo == MatmulAlgo::GemvExperts {
            std::mem::swap(&mut copies, &mut row_tiles);
            args.slots.per_input =
                FastDivmod::new((problem.m / ops[matmul].inputs[0].dims[0]) as u32);
            args.slots.summed = FastDivmod::new(problem.summed as u32);
        }
        let groups = Groups::new(&mut args, ops, outputs, choice.outputs.clone(), |lines| {
            row_tiles * lines.div_ceil(lines_per_block)
        });
        args.blocks = (copies * groups.blocks) as u32;
        let staged = || gemv_linear::staged_bytes(problem);
        Self {
            kernel,
            args,
            groups,
            staged_bytes: kernel.stages().then(staged).unwrap_or(0),
            matmul,
        }
    }
}

impl Launcher<'_> {
    #[inline]
    pub fn linears(&mut self, launches: &mut [LinearLaunch], ops: &[Op]) -> Result<()> {
        self.ready_linears(launches, ops, true)?;
        self.launch_linears(launches)
    }

    /// Adds the addresses. Activations that must be converted get scratch memory, which without
    /// `converts` the caller fills.
    #[inline]
    pub fn ready_linears(
        &mut self,
        launches: &mut [LinearLaunch],
        ops: &[Op],
        converts: bool,
    ) -> Result<()> {
        let (input, mut converted) = (&ops[0].inputs[0], None);
        for launch in launches {
            let (args, matmul) = (&mut launch.args, &ops[launch.matmul]);
            (args.src, args.scales) = match (launch.kernel.conversion(), converted) {
                (None, _) => (input.address(), Address(0)),
                (Some(form), Some((done, places))) if form == done => places,
                (Some(form), _) => {
                    let quantize = self.room_for_activations(form, input, args.k as usize)?;
                    if converts {
                        self.quantize(form, input.dtype, &quantize)?;
                    }
                    converted.insert((form, (quantize.dst, quantize.scales))).1
                }
            };
            if let Kind::Normalize(_, epsilon) = ops[0].kind {
                (args.gain, args.epsilon) = (ops[0].inputs[1].address(), epsilon.to_f32());
            }
            if let [experts @ Some(_), _, factors] = routing_of(&matmul.inputs[2..]) {
                let count = matmul.inputs[1].dims[0];
                args.slots.check = self.id_check(Indexing::Expert, experts, count);
                (args.slots.experts, args.slots.factors) =
                    (address_of(experts), address_of(factors));
            }
            launch.groups.set_addresses(&mut args.groups, ops);
        }
        Ok(())
    }

    #[inline]
    pub fn launch_linears(&mut self, launches: &[LinearLaunch]) -> Result<()> {
        launches.iter().try_for_each(|launch| {
            let (kernel, blocks) = (launch.kernel.load(self)?, launch.args.blocks as usize);
            self.launch_sharing(
                &kernel,
                blocks,
                BLOCK as usize,
                launch.staged_bytes,
                &launch.args,
            )
        })
    }
}
