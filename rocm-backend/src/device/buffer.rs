//! A tensor's hold on device memory.

use crate::exec::Handle;
use crate::ir::{self, Storage};
use crate::lower::weight_gain;
use std::sync::Arc;

/// It has no memory until a launch needs some, so a result that fusion removes never has any.
pub struct Buffer(pub(super) Handle);

pub type Operand<'a> = ir::Operand<'a, &'a Buffer>;
pub type View<'a> = ir::View<&'a Buffer, usize>;

impl Buffer {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.0.bytes
    }

    /// For quantized blocks: none of their finite weights is larger than this.
    pub fn set_weight_bound(&self, bound: f32) {
        self.0.set_gain(weight_gain(bound));
    }

    #[inline]
    pub(super) fn slot(&self) -> &Handle {
        &self.0
    }
}

impl Storage for &Buffer {
    type Size = usize;

    #[inline]
    fn bytes(self) -> usize {
        self.0.bytes
    }
}

impl<'a> From<&'a Buffer> for &'a Handle {
    #[inline]
    fn from(buffer: &'a Buffer) -> Self {
        &buffer.0
    }
}

impl PartialEq for Buffer {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl std::fmt::Debug for Buffer {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            f,
            "{} bytes on GPU {}",
            self.bytes(),
            self.0.context.ordinal
        )
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        self.0.mark_dropped();
    }
}
