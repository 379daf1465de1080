//! One output of a launch of linear layers, with the pointwise ops that lead to it.

use super::problem::{MatmulProblem, MAX_INDEX};
use crate::ir::span::collapsed;
use crate::ir::{self, Expr, Size, Storage};
use crate::lower::dequantize::{after_units, plane_offsets, planes_at};
use crate::lower::launcher::Op;
use crate::lower::pointwise::encode;
use arrayvec::ArrayVec;
use candle_kernels::hip::args::{GemmGroup, LinearArgs, MAX_EXPR_INPUTS, MAX_GEMM_GROUPS};
use std::ops::Range;

/// Places among the ops of a step.
#[derive(Clone, Debug, PartialEq)]
pub struct LinearOutput {
    /// Two only if the epilogue reads both.
    pub matmuls: ArrayVec<usize, 2>,
    pub epilogue: Option<usize>,
    /// Whether the epilogue reads the halves of one matmul's columns as if they were two matmuls.
    pub is_halved: bool,
}

impl LinearOutput {
    pub fn plain(matmul: usize) -> Self {
        Self {
            matmuls: [matmul].into_iter().collect(),
            epilogue: None,
            is_halved: false,
        }
    }

    /// The columns of all its matmuls.
    pub(super) fn lines(&self, ops: &[Op]) -> usize {
        let dims = &ops[self.matmuls[0]].output.dims;
        dims[dims.len() - 1] * self.matmuls.len()
    }

    /// Whether each of its columns takes two lines of weights.
    pub(super) fn is_paired(&self) -> bool {
        self.is_halved || self.matmuls.len() > 1
    }

    /// The one whose result is written.
    pub fn last_op(&self) -> usize {
        self.epilogue.unwrap_or(self.matmuls[0])
    }
}

/// For an epilogue's input with as many elements as a matmul of `n` columns: its strides along the
/// rows and the columns. `None` if the kernels cannot read it, because its rows are scattered.
pub fn epilogue_strides<N: Size, B: Storage<Size = N>>(view: &ir::View<B>, n: N) -> Option<[N; 2]> {
    let strides = match collapsed(view)[..] {
        [] => [N::ZERO; 2],
        [all] => [all.strides[0] * n, all.strides[0]],
        [rows, row] if row.size == n => [rows.strides[0], row.strides[0]],
        _ => return None,
    };
    (strides[1] <= 1 && view.reach() <= MAX_INDEX).then_some(strides)
}

type GemmGroups = [GemmGroup; MAX_GEMM_GROUPS as usize];

/// Where a launch's outputs get their addresses from.
#[derive(Debug)]
pub struct Groups {
    sources: ArrayVec<Sources, { MAX_GEMM_GROUPS as usize }>,
    /// That the outputs take in all.
    pub blocks: usize,
}

#[derive(Debug)]
struct Sources {
    output: LinearOutput,
    /// For each side of a pair.
    plane_offsets: [[u64; 4]; 2],
    /// The inputs of the epilogue that are in memory, and not one of the matmuls.
    read: ArrayVec<usize, { MAX_EXPR_INPUTS as usize }>,
}

impl Groups {
    /// Fills in all of the groups of `args` but the addresses, for its `own` outputs. `blocks_for`
    /// is given an output's lines.
    pub fn new(
        args: &mut LinearArgs,
        ops: &[Op],
        outputs: &[LinearOutput],
        own: Range<usize>,
        blocks_for: impl Fn(usize) -> usize,
    ) -> Self {
        let (mut sources, mut blocks) = (ArrayVec::new(), 0);
        args.first_blocks.fill(u32::MAX);
        for ((group, first_block), number) in
            args.groups.iter_mut().zip(&mut args.first_blocks).zip(own)
        {
            let output = &outputs[number];
            (*first_block, group.output) = (blocks as u32, number as u32);
            blocks += blocks_for(output.lines(ops));
            sources.push(Sources::new(group, output, ops));
        }
        Self { sources, blocks }
    }

    #[inline]
    pub fn set_addresses(&self, args: &mut GemmGroups, ops: &[Op]) {
        for (group, sources) in args.iter_mut().zip(&self.sources) {
            let (matmuls, last) = (&sources.output.matmuls, &ops[sources.output.last_op()]);
            let planes = |side: usize| {
                let matmul = &ops[matmuls[side.min(matmuls.len() - 1)]];
                planes_at(&matmul.inputs[1], sources.plane_offsets[side])
            };
            group.weights = [planes(0), planes(1)];
            group.dst = last.output.address();
            for &input in &sources.read {
                group.epilogue_args[input].data = last.inputs[input].address();
            }
        }
    }
}

impl Sources {
    fn new(group: &mut GemmGroup, output: &LinearOutput, ops: &[Op]) -> Self {
        let (matmuls, epilogue) = (&output.matmuls, output.epilogue.map(|at| &ops[at]));
        let is_paired = output.is_paired();
        let (first, n) = (&ops[matmuls[0]], output.lines(ops) >> u32::from(is_paired));
        let problem = MatmulProblem::linear(first);
        group.n = n as u32;
        group.pitch = problem.and_then(|problem| problem.pitch).unwrap_or(0) as u32;
        group.paired = is_paired.into();
        group.dst_type = ops[output.last_op()].output.dtype as u32;
        group.epilogue = encode(&epilogue.and_then(Op::as_expr).unwrap_or(Expr::IDENTITY));
        let mut read = ArrayVec::new();
        for (at, input) in epilogue.iter().flat_map(|op| &op.inputs).enumerate() {
            let arg = &mut group.epilogue_args[at];
            if let Some(matmul) =
                (matmuls.iter()).position(|&at| ops[at].output.buffer == input.buffer)
            {
                // A view of the second half is the only one that has an offset.
                arg.second_product = (matmul > 0 || input.offset > 0).into();
            } else if let Some([row_stride, column_stride]) = epilogue_strides(input, n) {
                arg.dtype = input.dtype as u32;
                (arg.row_stride, arg.column_stride) = (row_stride as u32, column_stride as u32);
                read.push(at);
            }
        }
        let quant = problem.and_then(|problem| problem.quant);
        let starts = plane_offsets(quant, &first.inputs[1]);
        let skipped = if output.is_halved { n } else { 0 };
        Self {
            output: output.clone(),
            plane_offsets: [
                starts,
                after_units(quant, starts, skipped * group.pitch as usize),
            ],
            read,
        }
    }
}
