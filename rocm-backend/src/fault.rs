//! Where kernels report an id out of range: host memory, so that checking costs no copy.

use crate::runtime::{Hip, PinnedMemory};
use crate::{Error, Indexing, Result};
use candle_kernels::hip::args::{self, Address, Fault};

pub struct FaultSlot(PinnedMemory);

impl FaultSlot {
    /// The caller clears it.
    pub fn new(hip: &Hip) -> Result<Self> {
        PinnedMemory::new(hip, size_of::<Fault>()).map(Self)
    }

    pub fn address(&self) -> Address {
        self.0.on_device
    }

    pub fn is_set(&self) -> bool {
        self.read().op != 0
    }

    /// Reports a fault once. No kernel that was given this slot may be running.
    pub fn take(&self) -> Result<()> {
        let Fault { id, limit, op } = self.read();
        self.clear();
        match Indexing::ALL
            .into_iter()
            .find(|indexing| *indexing as u32 == op)
        {
            Some(indexing) => Err(Error::InvalidIndex {
                op: indexing.name(),
                id,
                size: limit,
            }),
            None => attention_fault(op, id, limit).map_or(Ok(()), Err),
        }
    }

    pub fn clear(&self) {
        // SAFETY: the memory is page-aligned and large enough, and is only accessed as volatile.
        unsafe {
            self.0
                .on_host()
                .cast::<Fault>()
                .write_volatile(Fault::default())
        }
    }

    fn read(&self) -> Fault {
        // SAFETY: as in `clear`; any bits are a valid `Fault`.
        unsafe { self.0.on_host().cast::<Fault>().read_volatile() }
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
