//! Where kernels report a bad id: host memory, so that checking costs no copy.

use crate::error::{Error, Result};
use crate::hip::{Hip, PinnedMemory};
use crate::ir::Indexing;
use candle_kernels::hip::args::{self, Address, Fault};

pub const CELLS: usize = 4096;

/// A ring: the methods take any number, and use it modulo `CELLS`.
pub struct FaultCells(PinnedMemory);

impl FaultCells {
    pub fn new(hip: &Hip) -> Result<Self> {
        let cells = PinnedMemory::new(hip, CELLS * size_of::<Fault>()).map(Self)?;
        (0..CELLS).for_each(|cell| cells.clear(cell));
        Ok(cells)
    }

    pub fn address(&self, cell: usize) -> Address {
        Address(self.0.on_device.0 + (cell % CELLS * size_of::<Fault>()) as u64)
    }

    /// No kernel that was given this cell may be running.
    pub fn take(&self, cell: usize) -> Option<Error> {
        // SAFETY: the cell is aligned and inside the memory, and any bits are a valid `Fault`.
        let Fault { id, limit, op } = unsafe { self.on_host(cell).read_volatile() };
        if op == 0 {
            return None;
        }
        self.clear(cell);
        let indexing = Indexing::ALL.into_iter().find(|kind| *kind as u32 == op);
        let bad_id = |indexing: Indexing| Error::InvalidIndex {
            op: indexing.name(),
            id,
            size: limit,
        };
        indexing
            .map(bad_id)
            .or_else(|| attention_fault(op, id, limit))
    }

    /// No kernel that was given this cell may be running.
    pub fn is_clear(&self, cell: usize) -> bool {
        // SAFETY: as in `take`.
        unsafe { self.on_host(cell).read_volatile().op == 0 }
    }

    fn clear(&self, cell: usize) {
        // SAFETY: the cell is aligned and inside the memory, which is only accessed as volatile.
        unsafe { self.on_host(cell).write_volatile(Fault::default()) }
    }

    fn on_host(&self, cell: usize) -> *mut Fault {
        self.0.on_host().cast::<Fault>().wrapping_add(cell % CELLS)
    }
}

fn attention_fault(code: u32, found: i64, limit: u64) -> Option<Error> {
    let offset = |name| format!("`{name}` has {found} where at most {limit} can stand");
    let reason = match code {
        args::FAULT_CU_SEQLENS_Q => offset("seqlens_q"),
        args::FAULT_CU_SEQLENS_K => offset("seqlens_k"),
        args::FAULT_MAX_SEQLEN_Q => {
            format!("`max_seqlen_q` is {limit}, but a sequence has {found} queries")
        }
        args::FAULT_PAGED_LENGTH => {
            format!("`seqlens_k` gives a sequence {found} keys, but `block_table` holds {limit}")
        }
        args::FAULT_BLOCK_TABLE => format!("`block_table` names page {found} of {limit}"),
        _ => return None,
    };
    Some(Error::invalid("an earlier flash-attn", reason))
}
