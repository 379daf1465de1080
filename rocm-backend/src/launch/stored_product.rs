//! Products with stored weights that can share a launch with each other and with the ops around them.

use super::{panel, vector, Launcher, ProductOutput};
use crate::op::is_chainable;
use crate::{Format, GpuInfo, Kind, Op, Result, View};
use candle_kernels::hip::args::MAX_GEMM_GROUPS;

/// The kernels index with 32 bits.
pub const MOST_INDEXED: usize = (1 << 31) - 1;

/// Contiguous rows times one matrix whose columns are contiguous, as a linear layer's are.
#[derive(Clone, Copy)]
pub struct StoredProduct<'a> {
    pub input: &'a View,
    pub format: Option<Format>,
    pub(super) weights: &'a View,
    pub(super) rows: usize,
    pub(super) depth: usize,
    pub(super) columns: usize,
    /// In units of 16 bytes.
    pub(super) pitch: usize,
    gain: Gain,
}

/// When the kernels here beat the op's usual ones.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Gain {
    Alone,
    Fused,
}

/// The rows, and for a single one perhaps the gain and epsilon of the RMS norm to apply to it.
#[derive(Clone, Copy)]
pub struct Input<'a>(pub &'a View, pub Option<(&'a View, f32)>);

/// Of float weights, which are the same for the whole batch.
fn pitch_of(weights: &View, is_transposed: bool) -> Option<usize> {
    let (batch, &[outer, inner]) = weights.strides.split_last_chunk()?;
    let (across, along) = if is_transposed {
        (inner, outer)
    } else {
        (outer, inner)
    };
    let packet = weights.dtype.vector_size();
    let is_shared =
        (batch.iter().zip(&weights.dims)).all(|(&stride, &size)| stride == 0 || size == 1);
    let is_aligned = across.is_multiple_of(packet) && weights.offset.is_multiple_of(packet);
    (along == 1 && is_shared && is_aligned).then_some(across / packet)
}

impl<'a> StoredProduct<'a> {
    /// `None` if the op is no such product, or other kernels suit it better.
    pub fn of(op: &'a Op, gpu: &GpuInfo) -> Option<Self> {
        let (format, input, weights) = match (op.kind, &op.inputs[..]) {
            (Kind::Linear(format), [input, weights]) => (format, input, weights),
            (Kind::Matmul, [input, weights]) => (None, input, weights),
            _ => return None,
        };
        let fits = is_chainable(input)
            && op.output.dtype == input.dtype
            && input.is_contiguous()
            && input.is_packed()
            && [input, &op.output]
                .iter()
                .all(|view| (1..=MOST_INDEXED).contains(&view.count()));
        fits.then_some(())?;
        let (depth, columns) = (*input.dims.last()?, *op.output.dims.last()?);
        let pitch = match format {
            Some(format) => depth / format.unit_weights(),
            None => pitch_of(weights, matches!(op.kind, Kind::Matmul))?,
        };
        (pitch.max(1).checked_mul(columns)? <= MOST_INDEXED).then_some(())?;
        let rows = input.count() / depth;
        let product = Self {
            input,
            format,
            weights,
            rows,
            depth,
            columns,
            pitch,
            gain: Gain::Fused,
        };
        let gain = match rows {
            1 => vector::gain(&product),
            _ => panel::gain(&product, gpu),
        }?;
        Some(Self { gain, ..product })
    }

    pub fn pays_alone(&self) -> bool {
        self.gain == Gain::Alone
    }

    pub fn pairs_with(&self, other: &Self) -> bool {
        (self.format, self.columns, self.pitch) == (other.format, other.columns, other.pitch)
    }
}

impl Launcher<'_> {
    /// Neighbouring outputs of one format share a launch.
    pub fn multiply_stored(&mut self, input: Input, outputs: &[ProductOutput]) -> Result<()> {
        outputs
            .chunk_by(|a, b| a.products[0].format == b.products[0].format)
            .flat_map(|alike| alike.chunks(MAX_GEMM_GROUPS as usize))
            .try_for_each(|outputs| match outputs[0].products[0].rows {
                1 => self.multiply_row(input, outputs),
                _ => self.multiply_panel(outputs),
            })
    }
}
