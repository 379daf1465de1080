//! What `QGemv` and `QGemm` share: their arguments, experts' routing, and converted activations.

use super::problem::MatmulProblem;
use crate::error::Result;
use crate::ir::{DType, Indexing};
use crate::lower::dequantize::planes;
use crate::lower::launcher::{address_of, Launcher, Op, View};
use arrayvec::ArrayVec;
use candle_kernels::hip::args::{
    Address, FastDivmod, GroupedMatmulArgs, QuantizeArgs, Routing, BLOCK,
};
use candle_kernels::hip::table::{self, Quantize};
use std::borrow::Borrow;

/// Activations that share a scale when they are quantized to bytes.
pub const Q8_BLOCK: usize = 16;

/// A matmul whose operands are ready but for the form of its activations.
pub struct Routed<'a> {
    pub problem: &'a MatmulProblem,
    pub src: &'a View,
    pub dst: &'a View,
    /// Each slot's expert, if there are experts.
    pub expert_ids: Option<&'a View>,
    pub args: GroupedMatmulArgs,
}

/// Of the inputs that follow a matmul's weights: the experts, the output rows and the factors.
#[inline]
pub fn routing_of(inputs: &[impl Borrow<View>]) -> [Option<&View>; 3] {
    let later = |dtype| {
        let mut views = inputs.iter().skip(1).map(Borrow::borrow);
        views.find(|view| view.dtype == dtype)
    };
    [
        inputs.first().map(Borrow::borrow),
        later(DType::U32),
        later(DType::F32),
    ]
}

impl Launcher<'_> {
    pub(super) fn routed(
        &mut self,
        problem: &MatmulProblem,
        op: &Op,
        kernel: impl FnOnce(&mut Self, Routed) -> Result<()>,
    ) -> Result<()> {
        let (src, weights, dst) = (&op.inputs[0], &op.inputs[1], &op.output);
        let (src, weights) = (self.aligned(src)?, self.aligned(weights)?);
        let routing = op.inputs[2..].iter().map(|view| self.contiguous(view));
        let routing = routing.collect::<Result<ArrayVec<_, 3>>>()?;
        let [expert_ids, tokens, factors] = routing_of(&routing);
        let experts = problem.experts.unwrap_or(1);
        let args = GroupedMatmulArgs {
            dst: dst.address(),
            src: src.address(),
            planes: planes(problem.quant, &weights),
            routing: Routing {
                experts: address_of(expert_ids),
                tokens: address_of(tokens),
                factors: address_of(factors),
                slots_per_input: FastDivmod::new((problem.m / src.dims[0]) as u32),
                expert_check: self.id_check(Indexing::Expert, expert_ids, experts),
                token_check: self.id_check(Indexing::Token, tokens, problem.m),
                ..Routing::default()
            },
            m: problem.m as u32,
            n: problem.n as u32,
            k: problem.k as u32,
            dst_type: dst.dtype as u32,
            ..GroupedMatmulArgs::default()
        };
        let routed = Routed {
            problem,
            src: &src,
            dst,
            expert_ids,
            args,
        };
        kernel(self, routed)
    }

    /// The caller's slots may leave rows out, which must not show what the memory held before.
    pub(super) fn clear_unrouted_rows(
        &mut self,
        args: &GroupedMatmulArgs,
        sums: &View,
    ) -> Result<()> {
        match args.routing.tokens {
            Address(0) => Ok(()),
            _ => self.fill(0, sums),
        }
    }

    /// Converts contiguous rows of `k` elements, and gives where they and their scales are.
    pub(super) fn convert_activations(
        &mut self,
        form: Quantize,
        src: &View,
        k: usize,
    ) -> Result<(Address, Address)> {
        let args = self.room_for_activations(form, src, k)?;
        self.quantize(form, src.dtype, &args)?;
        Ok((args.dst, args.scales))
    }

    pub(super) fn room_for_activations(
        &mut self,
        form: Quantize,
        src: &View,
        k: usize,
    ) -> Result<QuantizeArgs> {
        let count = src.count();
        let (dtype, scales) = match form {
            Quantize::Q8 => (DType::U8, 2 * count / Q8_BLOCK),
            _ => (DType::F16, count / k),
        };
        Ok(QuantizeArgs {
            dst: self.scratch(dtype, &[count])?.address(),
            scales: self.scratch(DType::F32, &[scales])?.address(),
            src: src.address(),
            rows: (count / k) as u64,
            length: k as u32,
            ..QuantizeArgs::default()
        })
    }

    pub(super) fn quantize(
        &mut self,
        form: Quantize,
        from: DType,
        args: &QuantizeArgs,
    ) -> Result<()> {
        let per_row = match form {
            Quantize::Q8 => args.length as usize / Q8_BLOCK,
            Quantize::Q8Sliced => 2 * args.sliced.slices as usize,
            _ => BLOCK as usize,
        };
        self.launch(
            &self.kernel(table::QUANTIZE, form, from)?,
            args.rows as usize * per_row,
            args,
        )
    }
}
