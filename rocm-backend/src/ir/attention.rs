//! Attention's parameters and operands.

use super::size::Scalar;

/// Kernels add a window to a position in 32 bits.
pub const MAX_POSITIONS: usize = (1 << 30) - (1 << 10);

/// The weights are the softmax of
/// `softcap * tanh(scale * q·k / softcap) - alibi_slope * distance + mask`. Scalars are `f32`s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attention<N = usize> {
    pub scale: Scalar<N>,
    pub softcap: Option<Scalar<N>>,
    /// Keys seen to the left and to the right of a query's own. The last query's is the last key.
    pub window: [Option<N>; 2],
    /// With `cu_seqlens`: a bound on a sequence's queries, and an estimate of the most keys.
    pub max_seqlen: [N; 2],
    /// A row whose scores are all -∞ gives NaN, as a softmax on its own does, and not zeros.
    pub nan_if_hidden: bool,
    /// Weights keep twice the bits of a half type, for twice the work on the values.
    pub precise: bool,
}

impl<N> Attention<N> {
    pub(super) fn map<M>(self, f: &mut impl FnMut(N) -> M) -> Attention<M> {
        Attention {
            scale: self.scale.map(f),
            softcap: self.softcap.map(|softcap| softcap.map(f)),
            window: self.window.map(|reach| reach.map(&mut *f)),
            max_seqlen: self.max_seqlen.map(f),
            nan_if_hidden: self.nan_if_hidden,
            precise: self.precise,
        }
    }
}

/// `q`, `k`, `v` and the output are (batch, head, position, size). The output is contiguous, or
/// would be with heads and positions swapped.
pub struct AttentionInputs<V> {
    pub q: V,
    pub k: V,
    pub v: V,
    /// (batch, head, query, key). Floats are added to the scores; a `u8` of zero hides its key.
    pub mask: Option<V>,
    /// One element. With it, a `u8` mask means another thing: where not zero, this is the score.
    pub fill: Option<V>,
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
pub struct OptionalInputs([bool; 7]);

impl<V> AttentionInputs<V> {
    /// With none of the optional inputs.
    pub fn plain(q: V, k: V, v: V) -> Self {
        Self {
            q,
            k,
            v,
            mask: None,
            fill: None,
            alibi_slopes: None,
            cu_seqlens: None,
            block_table: None,
            ranges: None,
        }
    }

    /// The inputs as an op lists them, and what its kind must say of them.
    pub fn into_list(self) -> (Vec<V>, OptionalInputs) {
        let [of_q, of_k] = self.cu_seqlens.map_or([None, None], |pair| pair.map(Some));
        let optional = [
            self.mask,
            self.fill,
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

impl<'a, V> AttentionInputs<&'a V> {
    /// `None` if the list is too short or too long.
    pub(crate) fn from_list(inputs: &'a [V], has: OptionalInputs) -> Option<Self> {
        let ([q, k, v], rest) = inputs.split_first_chunk()?;
        (rest.len() == has.0.iter().filter(|&&present| present).count()).then_some(())?;
        let mut rest = rest.iter();
        let [mask, fill, alibi_slopes, of_q, of_k, block_table, ranges] =
            has.0.map(|present| present.then(|| rest.next()).flatten());
        Some(Self {
            q,
            k,
            v,
            mask,
            fill,
            alibi_slopes,
            cu_seqlens: of_q.zip(of_k).map(Into::into),
            block_table,
            ranges,
        })
    }
}
