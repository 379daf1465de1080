//! Attention as an op value, and its checks. Errors use the names of Candle's arguments.

use super::{Kind, Op};
use crate::gpu::Gpu;
use crate::{DType, Error, Operation, Result, View};
use candle_kernels::hip::args::{BASE_HEAD_DIM, PAGE_SIZE_MULTIPLE};
use candle_kernels::hip::table::AttnPrefill;

/// Kernels add a window to a position in 32 bits.
pub(crate) const MAX_POSITIONS: usize = (1 << 30) - (1 << 10);
const MAX_HEAD_SIZE: usize = (BASE_HEAD_DIM as usize / 2) << (AttnPrefill::ALL.len() - 1);
const HEAD_SIZE_UNIT: usize = 8;

/// The weights are the softmax of `cap * tanh(scale * q·k / cap) - slope * distance + mask`.
#[derive(Clone, Copy, Debug)]
pub struct Attention {
    pub scale: f32,
    pub cap: Option<f32>,
    /// Keys seen to the left and to the right of a query's own. The last query's is the last key.
    pub window: [Option<usize>; 2],
    /// With `starts`: a bound on a sequence's queries, and an estimate of the most keys.
    pub longest: [usize; 2],
    /// A row whose scores are all -∞ gives NaN, as a softmax on its own does, and not zeros.
    pub nan_if_hidden: bool,
    /// Weights keep twice the bits of a half type, for twice the work on the values.
    pub precise: bool,
}

/// `q`, `k`, `v` and the output are (batch, head, position, size).
pub struct AttentionInputs<V> {
    pub q: V,
    pub k: V,
    pub v: V,
    /// (batch, head, query, key). Floats are added to the scores; a `u8` of zero hides its key.
    pub mask: Option<V>,
    /// One element. With it, a `u8` mask means another thing: where not zero, this is the score.
    pub fill: Option<V>,
    /// One for each head.
    pub slopes: Option<V>,
    /// Where each sequence's queries and keys start in a batch of one, and where the last ends.
    pub starts: Option<[V; 2]>,
    /// (sequence, page). The first dimension of `k` and `v` then counts pages.
    pub pages: Option<V>,
    /// (sequence, range, 2). Positions in one range see each other, whatever the window.
    pub ranges: Option<V>,
}

/// Which of its optional inputs an attention op has.
#[derive(Clone, Copy, Debug)]
pub struct OptionalInputs([bool; 7]);

impl<'a> AttentionInputs<&'a View> {
    pub(crate) fn of(op: &'a Op, has: OptionalInputs) -> Result<Self> {
        let [q, k, v, rest @ ..] = &op.inputs[..] else {
            return Err(Error::invalid(op.name, "wrong number of operands"));
        };
        let mut rest = rest.iter();
        let [mask, fill, slopes, query_starts, key_starts, pages, ranges] =
            has.0.map(|present| present.then(|| rest.next()).flatten());
        Ok(Self {
            q,
            k,
            v,
            mask,
            fill,
            slopes,
            starts: query_starts.zip(key_starts).map(Into::into),
            pages,
            ranges,
        })
    }
}

macro_rules! require {
    ($op:expr, $holds:expr, $($reason:tt)+) => {
        if !$holds {
            return Err(Error::invalid($op.name, format!($($reason)+)));
        }
    };
}

impl Op {
    /// The output is contiguous, or would be with heads and positions swapped.
    pub fn attention(
        name: &'static str,
        attention: Attention,
        inputs: AttentionInputs<View>,
        output: View,
    ) -> Self {
        let [query_starts, key_starts] = inputs.starts.map_or([None, None], |pair| pair.map(Some));
        let optional = [
            inputs.mask,
            inputs.fill,
            inputs.slopes,
            query_starts,
            key_starts,
            inputs.pages,
            inputs.ranges,
        ];
        let has = OptionalInputs(optional.each_ref().map(Option::is_some));
        let required = [inputs.q, inputs.k, inputs.v].into_iter();
        Self {
            name,
            kind: Kind::Attend(attention, has),
            inputs: required.chain(optional.into_iter().flatten()).collect(),
            output,
        }
    }

    pub(super) fn check_attention(
        &self,
        attention: Attention,
        has: OptionalInputs,
        gpu: &Gpu,
    ) -> Result<()> {
        let inputs = AttentionInputs::of(self, has)?;
        self.check_attention_types(&inputs, gpu)?;
        self.check_heads(&inputs)?;
        self.check_tables(&inputs)?;
        let Attention { scale, cap, .. } = attention;
        require!(self, scale.is_finite(), "the scale is {scale}");
        if let Some(cap) = cap {
            require!(self, cap.is_normal(), "the softcap is {cap}");
        }
        Ok(())
    }

    fn check_attention_types(&self, inputs: &AttentionInputs<&View>, gpu: &Gpu) -> Result<()> {
        use DType::{BF16, F16, F32, I32, U32, U8};
        let dtype = inputs.q.dtype;
        let masks = &[U8, F32, dtype][..3 - usize::from(dtype == F32)];
        let start = |index: usize| inputs.starts.map(|starts| starts[index]);
        let arguments: [(_, _, _, &[DType]); 11] = [
            ("q", Some(inputs.q), 4, &[F16, BF16, F32]),
            ("k", Some(inputs.k), 4, &[dtype]),
            ("v", Some(inputs.v), 4, &[dtype]),
            ("mask", inputs.mask, 4, masks),
            ("fill", inputs.fill, 0, &masks[1..]),
            ("alibi_slopes", inputs.slopes, 1, &[F32]),
            ("seqlens_q", start(0), 1, &[U32, I32]),
            ("seqlens_k", start(1), 1, &[U32, I32]),
            ("block_table", inputs.pages, 2, &[U32, I32]),
            ("mm_prefix_ranges", inputs.ranges, 3, &[I32]),
            ("output", Some(&self.output), 4, &[dtype]),
        ];
        for (name, view, rank, dtypes) in arguments {
            let Some(view) = view else { continue };
            require!(self, view.buffer.is_on(gpu), "`{name}` is on another GPU");
            require!(
                self,
                view.is_inside_buffer() && view.count() <= isize::MAX as usize,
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

    fn check_heads(&self, inputs: &AttentionInputs<&View>) -> Result<()> {
        let sizes = |view: &View| [0, 1, 2, 3].map(|dim| view.dims[dim]);
        let [q, k, v, out] = [inputs.q, inputs.k, inputs.v, &self.output].map(sizes);
        let ([batch, heads, queries, size], [_, key_heads, keys, _]) = (q, k);
        for (name, size) in [("q", size), ("v", v[3])] {
            require!(
                self,
                size.is_multiple_of(HEAD_SIZE_UNIT) && (1..=MAX_HEAD_SIZE).contains(&size),
                "`{name}` has head size {size}, but it must be a multiple of {HEAD_SIZE_UNIT} \
                 from {HEAD_SIZE_UNIT} to {MAX_HEAD_SIZE}"
            );
        }
        let same = |what, [name, other]: [&str; 2], found: usize, expected: usize| {
            require!(
                self,
                found == expected,
                "`{name}` has {what} {found}, but `{other}` has {expected}"
            );
            Ok(())
        };
        same("head size", ["k", "q"], k[3], size)?;
        let outer = match inputs.pages {
            Some(_) => ["page count", "head count", "page size"],
            None => ["batch size", "head count", "length"],
        };
        for (dim, what) in outer.into_iter().enumerate() {
            same(what, ["v", "k"], v[dim], k[dim])?;
        }
        if inputs.pages.is_none() {
            same("batch size", ["k", "q"], k[0], batch)?;
        }
        require!(
            self,
            key_heads > 0 && heads.is_multiple_of(key_heads),
            "`k` has {key_heads} heads, which does not divide the {heads} of `q`"
        );
        let rows = queries.saturating_mul(heads / key_heads);
        for (name, count) in [("q", rows.max(batch).max(heads)), ("k", keys.max(k[0]))] {
            require!(self, count <= MAX_POSITIONS, "`{name}` is too large");
        }
        if let Some(mask) = inputs.mask {
            let scores = [batch, heads, queries, keys];
            require!(
                self,
                mask.dims[..] == scores && inputs.starts.is_none(),
                "`mask` has the shape {:?}, but the scores have {scores:?}",
                mask.dims
            );
        }
        let picks = inputs.mask.is_some_and(|mask| mask.dtype == DType::U8);
        require!(
            self,
            picks || inputs.fill.is_none(),
            "`fill` needs a u8 mask"
        );
        if let Some(slopes) = inputs.slopes {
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

    fn check_tables(&self, inputs: &AttentionInputs<&View>) -> Result<()> {
        let Some([of_q, of_k]) = inputs.starts.map(|pair| pair.map(|view| view.dims[0])) else {
            let unused = inputs.pages.is_none() && inputs.ranges.is_none();
            require!(self, unused, "pages and ranges need `seqlens_q`");
            return Ok(());
        };
        require!(
            self,
            (2..=MAX_POSITIONS).contains(&of_q) && inputs.q.dims[0] == 1,
            "`seqlens_q` has length {of_q}, but needs a start and an end for one sequence or more"
        );
        require!(
            self,
            of_k == of_q,
            "`seqlens_k` has length {of_k}, but `seqlens_q` has {of_q}"
        );
        let sequences = of_q - 1;
        if let Some(pages) = inputs.pages {
            require!(
                self,
                pages.dims[0] == sequences && pages.dims[1] <= MAX_POSITIONS,
                "`block_table` has the shape {:?}, but there are {sequences} sequences",
                pages.dims
            );
            let size = inputs.k.dims[2];
            require!(
                self,
                size > 0 && size.is_multiple_of(PAGE_SIZE_MULTIPLE as usize),
                "`page_block_size` is {size}, but must be a multiple of {PAGE_SIZE_MULTIPLE}"
            );
        }
        if let Some(ranges) = inputs.ranges {
            require!(
                self,
                matches!(ranges.dims[..], [rows, 0..=MAX_POSITIONS, 2] if rows == sequences),
                "`mm_prefix_ranges` has the shape {:?}, but must have [{sequences}, _, 2]",
                ranges.dims
            );
        }
        Ok(())
    }
}
