//! A tensor's hold on device memory.

mod pitched;

use crate::error::Result;
use crate::exec::Handle;
use crate::ir::{self, Storage};
use crate::lower::weight_gain;
use parking_lot::Mutex;
use std::sync::Arc;

/// It has no memory until a launch needs some, so a result that fusion removes never has any.
pub struct Buffer {
    slot: Handle,
    /// If it came from adding a little to each row of another, the number of those rows.
    pub(super) growing_rows: usize,
    /// Where its elements are until it has settled, if it was ever pitched.
    pitched: Option<Box<Mutex<Option<Arc<Pitched>>>>>,
}

pub(super) type Pitched = pitched::Pitched<Buffer>;
pub type Operand<'a> = ir::Operand<'a, &'a Buffer>;
pub type View<'a> = ir::View<&'a Buffer, usize>;

impl Buffer {
    #[inline]
    pub(super) fn new(slot: Handle) -> Self {
        Self {
            slot,
            growing_rows: 0,
            pitched: None,
        }
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.slot.bytes
    }

    /// For quantized blocks: none of their finite weights is larger than this.
    pub fn set_weight_bound(&self, bound: f32) {
        self.slot.set_gain(weight_gain(bound));
    }

    #[inline]
    pub(super) fn slot(&self) -> &Handle {
        &self.slot
    }

    #[inline]
    pub(super) fn may_be_pitched(&self) -> bool {
        self.pitched.is_some()
    }

    pub(super) fn pitched(&self) -> Option<Arc<Pitched>> {
        self.pitched.as_ref()?.lock().clone()
    }

    pub(super) fn set_pitched(&mut self, pitched: Pitched) {
        self.pitched = Some(Box::new(Some(Arc::new(pitched)).into()));
    }

    /// If it is pitched, `copy` fills its own slot. No thread uses that before then.
    pub(super) fn unpitch(&self, copy: impl FnOnce(&Pitched) -> Result<()>) -> Result<()> {
        if let Some(mut pitched) = self.pitched.as_ref().map(|pitched| pitched.lock()) {
            pitched.as_deref().map_or(Ok(()), copy)?;
            *pitched = None;
        }
        Ok(())
    }
}

impl From<Handle> for Buffer {
    fn from(slot: Handle) -> Self {
        Self::new(slot)
    }
}

impl Storage for &Buffer {
    type Size = usize;

    #[inline]
    fn bytes(self) -> usize {
        self.slot.bytes
    }
}

impl<'a> From<&'a Buffer> for &'a Handle {
    #[inline]
    fn from(buffer: &'a Buffer) -> Self {
        &buffer.slot
    }
}

impl PartialEq for Buffer {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.slot, &other.slot)
    }
}

impl std::fmt::Debug for Buffer {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            f,
            "{} bytes on GPU {}",
            self.bytes(),
            self.slot.context.ordinal
        )
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        self.slot.mark_dropped();
    }
}
