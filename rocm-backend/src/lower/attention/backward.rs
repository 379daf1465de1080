//! The two launches of attention's gradients.

use super::launch::{arguments, heads, is_usable, Inputs};
use super::problem::AttentionProblem;
use super::tiling::interleaved;
use crate::error::{Error, Result};
use crate::ir::{DType, Kind, Operation};
use crate::lower::launcher::{Launcher, Op, View};
use candle_kernels::hip::args::{
    AttentionBackwardArgs, FastDivmod64, Heads, RowSoftmax, BACKWARD_HEAD_DIM_PER_LANE, BLOCK,
};
use candle_kernels::hip::table::{self, AttnBackward};

/// The lines of a matrix tile.
const TILE: usize = 16;

impl Launcher<'_> {
    pub(in crate::lower) fn attention_backward(&mut self, op: &Op) -> Result<()> {
        let invalid = || Error::invalid(op.name, "wrong number of operands");
        let (Kind::AttentionBackward(attention, has, order), [listed @ .., result, gradient]) =
            (op.kind, &op.inputs[..])
        else {
            return Err(invalid());
        };
        let given = Inputs::from_list(listed, has).ok_or_else(invalid)?;
        let usable = (listed.iter()).map(|view| {
            Ok(self
                .copy_unless(is_usable(view, &given), view)?
                .into_owned())
        });
        let forward = Op {
            kind: Kind::Attention(attention, has),
            inputs: usable.collect::<Result<_>>()?,
            output: result.clone(),
            ..*op
        };
        let inputs = Inputs::from_list(&forward.inputs, has).ok_or_else(invalid)?;
        let problem = AttentionProblem::of(&forward).ok_or_else(invalid)?;
        let gradient = self.copy_unless(gradient.is_vectorized(), gradient)?;

        let [batch, query_heads, queries] = [0, 1, 2].map(|dim| inputs.q.dims[dim]);
        let dims = [batch, query_heads, queries, size_of::<RowSoftmax>()];
        let placed = |view: &View| Heads {
            data: view.address(),
            ..heads(view)
        };
        let results = inputs.gradients_in(&op.output, order);
        let mut args = AttentionBackwardArgs {
            attention: arguments(&problem, &attention, &inputs),
            gradient: placed(&gradient),
            results: results.each_ref().map(placed),
            softmaxes: self.scratch(DType::U8, &dims)?.address(),
            heads: query_heads as u32,
            scale: attention.scale.to_f32(),
        };
        self.place_attention(&mut args.attention, &inputs);
        args.attention.dst = placed(result);
        if inputs.cu_seqlens.is_some() {
            // Rows that no sequence covers have no gradient.
            self.fill(0, &op.output)?;
        }

        let (arch, size) = (&self.target.arch, problem.padded_head_size());
        let width = size.min(BACKWARD_HEAD_DIM_PER_LANE as usize * arch.wave_size);
        let block_lines = BLOCK as usize / arch.wave_size * TILE / (size / width);
        let key_heads = inputs.k.dims[1];
        let keys = match inputs.cu_seqlens {
            Some(_) => attention.max_seqlen[1].min(problem.key_capacity),
            None => problem.key_capacity,
        };
        for (family, heads, lines) in [
            (table::ATTN_BACKWARD_Q, query_heads, problem.queries),
            (table::ATTN_BACKWARD_KV, key_heads, keys),
        ] {
            let (pieces, tiles) = (
                problem.count / key_heads * heads,
                lines.div_ceil(block_lines).max(1),
            );
            args.attention.key_heads = FastDivmod64::new(heads);
            args.attention.row_tiles = FastDivmod64::new(tiles);
            args.attention.interleaved = FastDivmod64::new(interleaved(pieces, tiles, self.target));
            let kernel = self.kernel(
                family,
                AttnBackward::ALL[problem.head_bucket()],
                problem.dtype,
            )?;
            self.launch_blocks(&kernel, pieces * tiles, BLOCK as usize, &args)?;
        }
        Ok(())
    }
}
