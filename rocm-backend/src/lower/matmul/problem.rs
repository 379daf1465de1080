//! A matmul's sizes and types, which are all that the choice of its algorithm may rest on.

use crate::arch::Arch;
use crate::ir::{is_pointwise_float, DType, Kind, Op, QuantType, Size, Storage, View};

/// The kernels for linear layers index with 32 bits.
pub const MAX_INDEX: usize = (1 << 31) - 1;
/// The most rows that the GEMV kernels take.
pub const MAX_GEMV_ROWS: usize = 8;

/// (m, k) activations times (k, n) weights. Batches that share their weights count toward `m`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MatmulProblem<N = usize> {
    pub m: N,
    pub n: N,
    pub k: N,
    /// Of the activations.
    pub dtype: DType,
    /// Whether halves give an f32 result.
    pub widens: bool,
    pub quant: Option<QuantType>,
    /// How many there are, if each row has an expert of its own.
    pub experts: Option<N>,
    /// The consecutive slots of a mixture that are added up as one row of the output.
    pub summed: N,
    /// If it is a linear layer, the distance between the weights' rows in units of 16 bytes. That
    /// takes contiguous activations, and weights that are contiguous along k: one matrix, or one
    /// for each expert of slots that are in order.
    pub pitch: Option<N>,
    /// Whether there are ops around it that its launch could absorb.
    pub has_neighbours: bool,
}

impl<N: Size> MatmulProblem<N> {
    pub fn plain([m, n, k]: [N; 3], dtype: DType) -> Self {
        Self {
            m,
            n,
            k,
            dtype,
            widens: false,
            quant: None,
            experts: None,
            summed: N::ONE,
            pitch: None,
            has_neighbours: false,
        }
    }

    /// `None` unless the op is a linear layer.
    pub fn linear<B: Storage<Size = N>>(op: &Op<B>) -> Option<Self> {
        let (quant, input, weights) = match (op.kind, &op.inputs[..]) {
            (Kind::QMatmul(quant), [input, weights]) => (quant, input, weights),
            (Kind::Matmul, [input, weights]) => (None, input, weights),
            (
                Kind::GroupedMatmul(quant) | Kind::GroupedMatmulSum(quant),
                [input, weights, routing @ ..],
            ) => {
                let is_in_order = routing[1..].iter().all(|view| view.dtype == DType::F32);
                let is_dense = routing.iter().chain([weights]).all(View::is_contiguous);
                (is_in_order && is_dense).then_some((quant, input, weights))?
            }
            _ => return None,
        };
        let experts = op.inputs.get(2).map(|_| weights.dims[0]);
        let (k, n) = (*input.dims.last()?, *op.output.dims.last()?);
        let pitch = match quant {
            Some(quant) => k / quant.unit_weights(),
            None if experts.is_some() => {
                (weights.is_vectorized()).then(|| k / weights.dtype.vector_size())?
            }
            None => pitch_of(weights, matches!(op.kind, Kind::Matmul))?,
        };
        let lines = n.saturating_mul(experts.unwrap_or(N::ONE));
        let is_indexable = |count: N| count > 0 && count <= MAX_INDEX;
        let fits = is_pointwise_float(input)
            && op.output.dtype == input.dtype
            && input.is_contiguous()
            && input.is_vectorized()
            && is_indexable(input.count())
            && is_indexable(op.output.count())
            && is_indexable(pitch.max(N::ONE).saturating_mul(lines));
        fits.then_some(())?;
        let (m, summed) = match op.inputs.get(2) {
            Some(ids) => (ids.count(), ids.count() / op.output.dims[0]),
            None => (input.count() / k, N::ONE),
        };
        Some(Self {
            quant,
            experts,
            summed,
            pitch: Some(pitch),
            ..Self::plain([m, n, k], input.dtype)
        })
    }

    /// Whether one pass over the inputs can compute both, as for a gate and its up projection.
    pub fn pairs_with(&self, other: &Self) -> bool {
        (self.quant, self.n, self.pitch) == (other.quant, other.n, other.pitch)
    }

    pub(super) fn is_thin(&self) -> bool {
        self.m.min(self.n) <= MAX_GEMV_ROWS
    }

    pub(super) fn has_plain_floats(&self) -> bool {
        self.quant.is_none() && self.experts.is_none()
    }

    /// Some matrix cores flush subnormal halves, which `Gemv` keeps where it can serve.
    pub(super) fn suits_matrix_cores(&self, arch: &Arch) -> bool {
        let is_half = matches!(self.dtype, DType::F16 | DType::BF16);
        !(arch.flushes_subnormal_halves && is_half && self.has_plain_floats() && self.is_thin())
    }
}

/// Of float weights, if they are the same for the whole batch.
fn pitch_of<N: Size, B: Storage<Size = N>>(weights: &View<B>, is_transposed: bool) -> Option<N> {
    let (batch, &[outer, inner]) = weights.strides.split_last_chunk()?;
    let (across, along) = match is_transposed {
        true => (inner, outer),
        false => (outer, inner),
    };
    let width = weights.dtype.vector_size();
    let fits = along == 1
        && (batch.iter().zip(&weights.dims)).all(|(&stride, &size)| stride == 0 || size == 1)
        && across.is_multiple_of(width)
        && weights.offset.is_multiple_of(width);
    fits.then(|| across / width)
}
