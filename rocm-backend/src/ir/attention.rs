//! Attention's parameters and operands.

use super::size::{Scalar, Size};
use super::view::{Storage, View};
use candle_kernels::hip::args::{BASE_HEAD_DIM, MAX_SCORE_MASKS};
use candle_kernels::hip::table::AttnBackward;
use candle_kernels::hip::{DType, Operation};

/// Kernels add a window to a position in 32 bits.
pub const MAX_POSITIONS: usize = (1 << 30) - (1 << 10);
pub const MAX_MASKS: usize = MAX_SCORE_MASKS as usize;

/// Which of the two lies further out in memory. Its number is the place of the heads among the axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeadOrder {
    HeadsFirst = 1,
    PositionsFirst,
}

/// Whether there are backward kernels for heads of this size.
pub fn has_attention_backward<N: Size>(dtype: DType, head_size: N) -> bool {
    let fits = |kernel: &AttnBackward| head_size <= (BASE_HEAD_DIM as usize) << kernel.index();
    (AttnBackward::ALL.iter()).any(|kernel| kernel.takes(dtype) && fits(kernel))
}

/// The weights are the softmax of
/// `softcap * tanh(scale * q·k / softcap) - alibi_slope * distance`, after each mask in turn.
/// Scalars are `f32`s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attention<N = usize> {
    pub scale: Scalar<N>,
    pub softcap: Option<Scalar<N>>,
    /// Keys seen to the left and to the right of a query's own. The last query's is the last key.
    pub window: [Option<N>; 2],
    /// With `cu_seqlens`: a bound on a sequence's queries, and an estimate of the most keys.
    pub max_seqlen: [N; 2],
    /// For each mask with a fill: whether that takes the place of the scores where the mask is zero.
    pub fills_zeros: [bool; MAX_MASKS],
    /// A `u8` mask with a fill, whose filled scores count in the softmax's sum, but weigh no value.
    pub zeroed: Option<usize>,
    /// A row whose scores are all -∞ gives NaN, as a softmax on its own does, and not zeros.
    pub nan_if_hidden: bool,
    /// Weights keep twice the bits of a half type, for twice the work on the values.
    pub precise: bool,
}

impl<N: Size> Attention<N> {
    pub fn plain(scale: Scalar<N>) -> Self {
        Self {
            scale,
            softcap: None,
            window: [None; 2],
            max_seqlen: [N::ZERO; 2],
            fills_zeros: [false; MAX_MASKS],
            zeroed: None,
            nan_if_hidden: false,
            precise: false,
        }
    }
}

impl<N> Attention<N> {
    pub(super) fn map<M>(self, f: &mut impl FnMut(N) -> M) -> Attention<M> {
        Attention {
            scale: self.scale.map(f),
            softcap: self.softcap.map(|softcap| softcap.map(f)),
            window: self.window.map(|reach| reach.map(&mut *f)),
            max_seqlen: self.max_seqlen.map(f),
            fills_zeros: self.fills_zeros,
            zeroed: self.zeroed,
            nan_if_hidden: self.nan_if_hidden,
            precise: self.precise,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Mask<V> {
    /// (batch, head, query, key). Floats are added to the scores, and may have the keys split in
    /// two dimensions. An integer of zero hides its key.
    pub values: V,
    /// One element. With it, integers mean another thing: where not zero, this is the score.
    pub fill: Option<V>,
}

/// `q`, `k`, `v` and the output are (batch, head, position, size). The output is contiguous, or
/// would be with heads and positions swapped.
pub struct AttentionInputs<V> {
    pub q: V,
    pub k: V,
    pub v: V,
    pub masks: [Option<Mask<V>>; MAX_MASKS],
    /// One for each head.
    pub alibi_slopes: Option<V>,
    /// Where each sequence's queries and keys start in a batch of one, and where the last ends.
    pub cu_seqlens: Option<[V; 2]>,
    /// (sequence, page). The first dimension of `k` and `v` then counts pages.
    pub block_table: Option<V>,
    /// (sequence, range, 2). Positions in one range see each other, whatever the window.
    pub ranges: Option<V>,
}

/// Which of its optional inputs an attention op has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OptionalInputs([bool; 5 + 2 * MAX_MASKS]);

impl<V> AttentionInputs<V> {
    /// With none of the optional inputs.
    pub fn plain(q: V, k: V, v: V) -> Self {
        Self {
            q,
            k,
            v,
            masks: [const { None }; MAX_MASKS],
            alibi_slopes: None,
            cu_seqlens: None,
            block_table: None,
            ranges: None,
        }
    }

    /// The inputs as an op lists them, and what its kind must say of them.
    pub fn into_list(self) -> (Vec<V>, OptionalInputs) {
        let [of_q, of_k] = self.cu_seqlens.map_or([None, None], |pair| pair.map(Some));
        let [[first, of_first], [second, of_second], [third, of_third]] = (self.masks)
            .map(|mask| mask.map_or([None, None], |mask| [Some(mask.values), mask.fill]));
        let optional = [
            first,
            of_first,
            second,
            of_second,
            third,
            of_third,
            self.alibi_slopes,
            of_q,
            of_k,
            self.block_table,
            self.ranges,
        ];
        let has = OptionalInputs(optional.each_ref().map(Option::is_some));
        let mut inputs = vec![self.q, self.k, self.v];
        inputs.extend(optional.into_iter().flatten());
        (inputs, has)
    }
}

impl<'a, B: Storage> AttentionInputs<&'a View<B>> {
    /// Whether it has at most one mask, of bytes or floats, whose keys are one dimension.
    pub(crate) fn has_plain_masks(&self, attention: &Attention<B::Size>) -> bool {
        let mut masks = self.masks.iter().flatten().map(|mask| mask.values);
        let is_plain = |mask: &View<B>| {
            mask.rank() == 4 && (mask.dtype == DType::U8 || !mask.dtype.is_integer())
        };
        masks.next().is_none_or(is_plain) && masks.next().is_none() && attention.zeroed.is_none()
    }

    /// Where the gradients of `q`, `k` and `v` lie in a buffer that has one after the other.
    pub(crate) fn gradients_in(&self, all: &View<B>, order: HeadOrder) -> [View<B>; 3] {
        let (mut offset, inner) = (all.offset, order as usize);
        [self.q, self.k, self.v].map(|operand| {
            let dims = operand.clone().transposed(1, inner).dims;
            let view = View::contiguous(all.buffer, all.dtype, offset, &dims);
            offset = offset + view.count();
            view.transposed(1, inner)
        })
    }

    /// `None` if the list is too short or too long.
    pub(crate) fn from_list(inputs: &'a [View<B>], has: OptionalInputs) -> Option<Self> {
        let ([q, k, v], rest) = inputs.split_first_chunk()?;
        (rest.len() == has.0.iter().filter(|&&present| present).count()).then_some(())?;
        let mut rest = rest.iter();
        let [masks @ .., alibi_slopes, of_q, of_k, block_table, ranges] =
            has.0.map(|present| present.then(|| rest.next()).flatten());
        Some(Self {
            q,
            k,
            v,
            masks: std::array::from_fn(|at| {
                let fill = masks[2 * at + 1];
                masks[2 * at].map(|values| Mask { values, fill })
            }),
            alibi_slopes,
            cu_seqlens: of_q.zip(of_k).map(Into::into),
            block_table,
            ranges,
        })
    }
}
