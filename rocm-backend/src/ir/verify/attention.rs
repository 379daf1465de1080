//! The checks of attention. Errors use the names of Candle's arguments.

use super::verifier::{extent_of, Verifier};
use crate::error::{Error, Result};
use crate::ir::attention::{
    has_attention_backward, Attention, AttentionInputs, Mask, OptionalInputs, MAX_POSITIONS,
};
use crate::ir::size::Size;
use crate::ir::view::{product, Storage, View};
use candle_kernels::hip::args::{BASE_HEAD_DIM, PAGE_SIZE_MULTIPLE};
use candle_kernels::hip::table::{AttnMasked, AttnPrefill};
use candle_kernels::hip::{DType, Operation};

const MAX_HEAD_SIZE: usize = (BASE_HEAD_DIM as usize / 2) << AttnPrefill::Head512 as usize;
const MAX_MASKED_HEAD_SIZE: usize = (BASE_HEAD_DIM as usize) << (AttnMasked::ALL.len() - 1);
const HEAD_SIZE_UNIT: usize = 8;

macro_rules! require {
    ($op:expr, $holds:expr, $($reason:tt)+) => {
        if !$holds {
            return Err(Error::invalid($op.name, format!($($reason)+)));
        }
    };
}

impl<N: Size, B: Storage<Size = N>> Verifier<'_, B> {
    pub(super) fn check_attention(
        &self,
        attention: &Attention<N>,
        has: OptionalInputs,
    ) -> Result<()> {
        let Some(inputs) = AttentionInputs::from_list(self.inputs, has) else {
            return Err(Error::invalid(self.name, "wrong number of operands"));
        };
        self.check_attention_types(&inputs)?;
        self.check_heads(&inputs)?;
        self.check_tables(&inputs)?;
        let Attention {
            scale,
            softcap,
            zeroed,
            ..
        } = attention;
        let picks = |at: usize| {
            (inputs
                .masks
                .get(at)?
                .filter(|mask| mask.values.dtype == DType::U8))?
            .fill
        };
        require!(
            self,
            zeroed.is_none_or(|at| picks(at).is_some()),
            "only a u8 mask with a fill can zero weights"
        );
        let size = inputs.q.dims[3].max(inputs.v.dims[3]);
        require!(
            self,
            inputs.has_plain_masks(attention) || size <= MAX_MASKED_HEAD_SIZE,
            "with such masks, the head size must be at most {MAX_MASKED_HEAD_SIZE}"
        );
        require!(self, scale.is_finite(), "the scale is {}", scale.peek());
        if let Some(cap) = softcap {
            require!(self, cap.is_normal(), "the softcap is {}", cap.peek());
        }
        Ok(())
    }

    pub(super) fn check_attention_backward(
        &self,
        attention: &Attention<N>,
        has: OptionalInputs,
    ) -> Result<()> {
        let found = self.inputs.split_last_chunk().and_then(|(listed, last)| {
            Some((listed, AttentionInputs::from_list(listed, has)?, last))
        });
        let Some((listed, inputs, [result, gradient])) = found else {
            return Err(Error::invalid(self.name, "wrong number of operands"));
        };
        let forward = Verifier {
            inputs: listed,
            output: result,
            ..*self
        };
        forward.check_attention(attention, has)?;
        let is_plain = inputs.has_plain_masks(attention)
            && (inputs.masks.iter().flatten()).all(|mask| mask.fill.is_none())
            && inputs.block_table.is_none()
            && inputs.ranges.is_none();
        let size = inputs.q.dims[3].max(inputs.v.dims[3]);
        require!(
            self,
            is_plain && has_attention_backward(result.dtype, size),
            "the backward kernels do not take such an attention"
        );
        let counts = [inputs.q, inputs.k, inputs.v].map(View::count);
        let count = (counts.into_iter()).fold(N::ZERO, N::saturating_add);
        require!(
            self,
            gradient.dims == result.dims
                && self.output.dims[..] == [count]
                && [gradient.dtype, self.output.dtype] == [result.dtype; 2],
            "the gradients do not fit the operands"
        );
        Ok(())
    }

    fn check_attention_types(&self, inputs: &AttentionInputs<&View<B>>) -> Result<()> {
        use DType::{BF16, F16, F32, I32, I64, U32, U8};
        let dtype = inputs.q.dtype;
        let masks = &[U8, U32, I32, I64, F32, dtype][..6 - usize::from(dtype == F32)];
        let start = |index: usize| inputs.cu_seqlens.map(|starts| starts[index]);
        let arguments: [(_, _, _, &[DType]); 9] = [
            ("q", Some(inputs.q), 4, &[F16, BF16, F32]),
            ("k", Some(inputs.k), 4, &[dtype]),
            ("v", Some(inputs.v), 4, &[dtype]),
            ("alibi_slopes", inputs.alibi_slopes, 1, &[F32]),
            ("seqlens_q", start(0), 1, &[U32, I32]),
            ("seqlens_k", start(1), 1, &[U32, I32]),
            ("block_table", inputs.block_table, 2, &[U32, I32]),
            ("mm_prefix_ranges", inputs.ranges, 3, &[I32]),
            ("output", Some(self.output), 4, &[dtype]),
        ];
        let of_masks = inputs.masks.iter().flatten().flat_map(|mask| {
            let is_split = mask.values.rank() == 5 && !mask.values.dtype.is_integer();
            [
                ("mask", Some(mask.values), 4 + usize::from(is_split), masks),
                ("fill", mask.fill, 0, &masks[4..]),
            ]
        });
        for (name, view, rank, dtypes) in arguments.into_iter().chain(of_masks) {
            let Some(view) = view else { continue };
            require!(
                self,
                extent_of(view).is_ok(),
                "`{name}` reaches outside its storage, or has too many elements"
            );
            require!(
                self,
                dtypes.contains(&view.dtype),
                "`{name}` is {}, but must be {}",
                view.dtype.name(),
                Vec::from_iter(dtypes.iter().map(|dtype| dtype.name())).join(" or ")
            );
            require!(
                self,
                view.rank() == rank,
                "`{name}` has the shape {:?}, but must have rank {rank}",
                view.dims
            );
        }
        Ok(())
    }

    fn check_heads(&self, inputs: &AttentionInputs<&View<B>>) -> Result<()> {
        let sizes = |view: &View<B>| [0, 1, 2, 3].map(|dim| view.dims[dim]);
        let [q, k, v, out] = [inputs.q, inputs.k, inputs.v, self.output].map(sizes);
        let ([batch, heads, queries, size], [_, key_heads, keys, _]) = (q, k);
        for (name, size) in [("q", size), ("v", v[3])] {
            require!(
                self,
                size.is_multiple_of(HEAD_SIZE_UNIT) && size > 0 && size <= MAX_HEAD_SIZE,
                "`{name}` has head size {size:?}, but it must be a multiple of {HEAD_SIZE_UNIT} \
                 from {HEAD_SIZE_UNIT} to {MAX_HEAD_SIZE}"
            );
        }
        let same = |what, [name, other]: [&str; 2], found: N, expected: N| {
            require!(
                self,
                found == expected,
                "`{name}` has {what} {found:?}, but `{other}` has {expected:?}"
            );
            Ok(())
        };
        same("head size", ["k", "q"], k[3], size)?;
        let outer = match inputs.block_table {
            Some(_) => ["page count", "head count", "page size"],
            None => ["batch size", "head count", "length"],
        };
        for (dim, what) in outer.into_iter().enumerate() {
            same(what, ["v", "k"], v[dim], k[dim])?;
        }
        if inputs.block_table.is_none() {
            same("batch size", ["k", "q"], k[0], batch)?;
        }
        require!(
            self,
            key_heads > 0 && heads.is_multiple_of(key_heads),
            "`k` has {key_heads:?} heads, which does not divide the {heads:?} of `q`"
        );
        let rows = queries.saturating_mul(heads / key_heads);
        for (name, count) in [("q", rows.max(batch).max(heads)), ("k", keys.max(k[0]))] {
            require!(self, count <= MAX_POSITIONS, "`{name}` is too large");
        }
        for Mask { values, fill } in inputs.masks.iter().flatten() {
            let (scores, (rows, of_keys)) =
                ([batch, heads, queries, keys], values.dims.split_at(3));
            require!(
                self,
                *rows == scores[..3] && product(of_keys) == keys && inputs.cu_seqlens.is_none(),
                "`mask` has the shape {:?}, but the scores have {scores:?}",
                values.dims
            );
            require!(
                self,
                values.dtype.is_integer() || fill.is_none(),
                "`fill` needs a u8 mask"
            );
        }
        if let Some(slopes) = inputs.alibi_slopes {
            same("head count", ["alibi_slopes", "q"], slopes.dims[0], heads)?;
        }
        let dense =
            self.output.is_contiguous() || self.output.clone().transposed(1, 2).is_contiguous();
        require!(
            self,
            out == [batch, heads, queries, v[3]] && dense && self.output.offset == 0,
            "the output's layout does not fit"
        );
        Ok(())
    }

    fn check_tables(&self, inputs: &AttentionInputs<&View<B>>) -> Result<()> {
        let Some([of_q, of_k]) = inputs.cu_seqlens.map(|pair| pair.map(|view| view.dims[0])) else {
            let unused = inputs.block_table.is_none() && inputs.ranges.is_none();
            require!(self, unused, "pages and ranges need `seqlens_q`");
            return Ok(());
        };
        require!(
            self,
            of_q > 1 && of_q <= MAX_POSITIONS && inputs.q.dims[0] == 1,
            "`seqlens_q` has length {of_q:?}, but needs a start and an end for one sequence or more"
        );
        require!(
            self,
            of_k == of_q,
            "`seqlens_k` has length {of_k:?}, but `seqlens_q` has {of_q:?}"
        );
        let sequences = of_q - 1;
        if let Some(pages) = inputs.block_table {
            require!(
                self,
                pages.dims[0] == sequences && pages.dims[1] <= MAX_POSITIONS,
                "`block_table` has the shape {:?}, but there are {sequences:?} sequences",
                pages.dims
            );
            let size = inputs.k.dims[2];
            require!(
                self,
                size > 0 && size.is_multiple_of(PAGE_SIZE_MULTIPLE as usize),
                "`page_block_size` is {size:?}, but must be a multiple of {PAGE_SIZE_MULTIPLE}"
            );
        }
        if let Some(ranges) = inputs.ranges {
            require!(
                self,
                ranges.dims[0] == sequences
                    && ranges.dims[1] <= MAX_POSITIONS
                    && ranges.dims[2] == 2,
                "`mm_prefix_ranges` has the shape {:?}, but must have [{sequences:?}, _, 2]",
                ranges.dims
            );
        }
        Ok(())
    }
}
