//! From a matmul op to the kernel that was chosen for it.

use super::batch::{problem_of, simplify};
use super::float::needs_f32;
use super::group::LinearOutput;
use super::linear_kernel::LinearChoice;
use super::linears::LinearLaunch;
use super::problem::MatmulProblem;
use super::select::select;
use crate::arch::{MatmulAlgo, Target};
use crate::error::Result;
use crate::ir::Kind;
use crate::lower::launcher::{Launcher, Op, View};

#[derive(Debug)]
pub struct MatmulChoice {
    problem: MatmulProblem,
    algo: MatmulAlgo,
}

impl MatmulChoice {
    /// For an op with no empty operand.
    pub fn new(op: &Op, target: &Target) -> Self {
        let (src, weights, dst) = (&op.inputs[0], &op.inputs[1], &op.output);
        let stored = |quant, experts| MatmulProblem {
            quant,
            experts,
            ..MatmulProblem::plain([dst.dims[0], dst.dims[1], src.dims[1]], src.dtype)
        };
        let problem = MatmulProblem::linear(op).unwrap_or_else(|| match op.kind {
            Kind::QMatmul(quant) => stored(quant, None),
            Kind::GroupedMatmul(quant) => stored(quant, Some(weights.dims[0])),
            _ => problem_of(&simplify([dst, src, weights])),
        });
        Self {
            algo: select(&problem, target, true),
            problem,
        }
    }
}

impl Launcher<'_> {
    /// rocBLAS is loaded when it is first wanted, so only now is it known whether it serves.
    fn available(&mut self, algo: MatmulAlgo, problem: &MatmulProblem) -> MatmulAlgo {
        let wants_blas = matches!(algo, MatmulAlgo::Blas | MatmulAlgo::DequantGemm);
        match wants_blas && !self.stream.has_blas() {
            true => select(problem, self.target, false),
            false => algo,
        }
    }

    pub(in crate::lower) fn chosen_matmul(&mut self, choice: &MatmulChoice, op: &Op) -> Result<()> {
        use MatmulAlgo::*;
        let (src, weights, dst) = (&op.inputs[0], &op.inputs[1], &op.output);
        let problem = &choice.problem;
        let algo = self.available(choice.algo, problem);
        match (algo, op.kind) {
            _ if algo.is_fusable() => {
                let (ops, outputs) = (std::slice::from_ref(op), [LinearOutput::plain(0)]);
                let choice = LinearChoice::new(algo, *problem, 0);
                let launch = LinearLaunch::new(&choice, ops, [&outputs; 2], self.target);
                self.linears(&mut [launch], ops)
            }
            (QGemv, _) => self.routed(problem, op, Self::qgemv),
            (QGemm | QGemmInt8, _) => self.routed(problem, op, |it, routed| it.qgemm(algo, routed)),
            (_, Kind::QMatmul(Some(quant))) => self.dequant_gemm(quant, src, weights, dst),
            (_, Kind::QMatmul(None)) => self.float_linear(src, weights, dst),
            _ if needs_f32(op, &self.target.arch) => self.matmul_in_f32(src, weights, dst),
            _ => self.float_matmul(algo, simplify([dst, src, weights])),
        }
    }

    /// A matmul that is part of another op. The rows of `dst` are contiguous, and it may be f32
    /// for half operands.
    pub(in crate::lower) fn matmul(&mut self, lhs: &View, rhs: &View, dst: &View) -> Result<()> {
        let operands = simplify([dst, lhs, rhs]);
        let problem = problem_of(&operands);
        let algo = self.available(select(&problem, self.target, true), &problem);
        self.scoped(|launcher| launcher.float_matmul(algo, operands))
    }
}
