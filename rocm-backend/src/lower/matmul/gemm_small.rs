//! GEMM of linear layers in small tiles, where large ones would leave the GPU idle.

use super::group::{Groups, LinearOutput};
use super::problem::MatmulProblem;
use crate::arch::Arch;
use crate::error::Result;
use crate::ir::{DType, Size};
use crate::lower::launcher::{Launcher, Op};
use candle_kernels::hip::args::{FastDivmod, GemmSmallArgs, BLOCK, GEMM_SMALL_TILE};
use candle_kernels::hip::table::{self, GemmSmall, Quantize};

const SIDE: usize = GEMM_SMALL_TILE as usize;

/// It has no norm before it, so it leaves a single row to `GemvFused`.
pub fn supports<N: Size>(problem: &MatmulProblem<N>, arch: &Arch) -> bool {
    problem.pitch.is_some() && problem.m > 1 && problem.suits_matrix_cores(arch)
}

pub fn tiles<N: Size>(problem: &MatmulProblem<N>) -> N {
    problem.m.div_ceil(SIDE) * problem.n.div_ceil(SIDE)
}

#[derive(Debug)]
pub struct GemmSmallLaunch {
    problem: MatmulProblem,
    args: GemmSmallArgs,
    groups: Groups,
}

impl GemmSmallLaunch {
    pub fn new(problem: MatmulProblem, ops: &[Op], outputs: &[LinearOutput]) -> Self {
        let row_tiles = problem.m.div_ceil(SIDE);
        let mut args = GemmSmallArgs {
            dtype: problem.dtype as u32,
            m: problem.m as u32,
            k: problem.k as u32,
            row_tiles: FastDivmod::new(row_tiles as u32),
            ..GemmSmallArgs::default()
        };
        let groups = Groups::new(&mut args.groups, ops, outputs, |lines| {
            row_tiles * lines.div_ceil(SIDE)
        });
        Self {
            problem,
            args,
            groups,
        }
    }
}

impl Launcher<'_> {
    pub(super) fn gemm_small(&mut self, launch: &mut GemmSmallLaunch, ops: &[Op]) -> Result<()> {
        let GemmSmallLaunch {
            problem,
            args,
            groups,
        } = launch;
        let (MatmulProblem { m, k, dtype, .. }, input) = (*problem, &ops[0].inputs[0]);
        args.src = input.address();
        let kernel = match problem.quant {
            Some(quant) => {
                (args.src, args.scales) = self.convert_activations(Quantize::F16, input, k)?;
                self.kernel(table::QGEMM_SMALL, quant.kernel(), DType::U8)?
            }
            None if m <= SIDE / 2 => self.kernel(table::GEMM_SMALL, GemmSmall::Short, dtype)?,
            None => self.kernel(table::GEMM_SMALL, GemmSmall::Tall, dtype)?,
        };
        groups.set_addresses(&mut args.groups, ops);
        self.launch_blocks(&kernel, groups.blocks, BLOCK as usize, args)
    }
}
