//! What the checks of all ops share.

use crate::error::{Error, Result};
use crate::ir::op::Kind;
use crate::ir::size::Size;
use crate::ir::view::{Storage, View};
use candle_kernels::hip::DType;

/// Kernels keep positions within a row, a plane or a dot product in 31 bits.
const MAX_EXTENT: usize = (1 << 31) - (1 << 20);

pub struct Verifier<'a, B: Storage> {
    pub name: &'static str,
    pub kind: &'a Kind<B::Size>,
    pub inputs: &'a [View<B>],
    pub output: &'a View<B>,
}

/// Whether the view lies inside its buffer, and its elements can be counted.
#[inline]
pub fn extent_of<N: Size, B: Storage<Size = N>>(
    view: &View<B>,
) -> std::result::Result<(), &'static str> {
    let (mut count, mut end) = (N::ONE, view.offset.saturating_add(1));
    for (size, stride) in view.axes() {
        count = count.saturating_mul(size);
        end = end.saturating_add(size.saturating_sub(1).saturating_mul(stride));
    }
    let end = end.saturating_mul(view.dtype.size());
    let is_inside = (end <= view.buffer.bytes() && end < usize::MAX) || count == 0;
    match is_inside && view.dims.len() == view.strides.len() {
        false => Err("an operand reaches outside its storage"),
        true if count > isize::MAX as usize => Err("an operand has too many elements"),
        true => Ok(()),
    }
}

/// Their types and shapes, for errors and the trace.
pub fn describe_operands<B: Storage>(inputs: &[View<B>], output: &View<B>) -> String {
    let describe = |view: &View<B>| format!("{}{:?}", view.dtype.name(), view.dims);
    let inputs: Vec<_> = inputs.iter().map(describe).collect();
    format!("{} -> {}", inputs.join(", "), describe(output))
}

impl<N: Size, B: Storage<Size = N>> Verifier<'_, B> {
    #[inline]
    pub fn require(&self, holds: bool, otherwise: &str) -> Result<()> {
        match holds {
            true => Ok(()),
            false => Err(self.refusal(otherwise)),
        }
    }

    #[cold]
    pub fn refusal(&self, reason: &str) -> Error {
        let operands = describe_operands(self.inputs, self.output);
        Error::invalid(self.name, format!("{reason} ({operands})"))
    }

    #[inline]
    pub fn require_dtype(&self, is_taken: bool, dtype: DType) -> Result<()> {
        match is_taken {
            true => Ok(()),
            false => Err(Error::UnsupportedDType {
                op: self.name,
                dtype: dtype.name(),
            }),
        }
    }

    #[inline]
    pub fn require_small<const K: usize>(&self, extents: [N; K]) -> Result<()> {
        self.require(
            extents.iter().all(|&extent| extent <= MAX_EXTENT),
            "a row, plane or window of about 2^31 elements or more is too large",
        )
    }
}
