//! A buffer's shared state. It gets its memory when a launch first needs it.

use super::context::Context;
use super::verdict::Verdict;
use crate::error::Result;
use crate::fusion::{EntryId, Tracked};
use crate::hip::fork;
use crate::memory::{Block, Packing};
use candle_kernels::hip::args::Address;
use parking_lot::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

/// Keeps a buffer alive, for its tensor or for the ops that are still to use it.
pub type Handle = Arc<Slot>;

pub struct Slot {
    pub context: &'static Context,
    pub bytes: usize,
    packing: Packing,
    block: OnceLock<Block>,
    /// The slot that has its memory, if that is another.
    lender: Option<Handle>,
    /// The bits of [`Memory::gain`](crate::lower::Memory::gain).
    gain: AtomicU32,
    /// Only the holder of the executor changes it.
    verdict: Mutex<Option<Verdict>>,
    has_verdict: AtomicBool,
    /// The tape that has a pending write to it, and one of those that only read it.
    pub(super) writer: TapePlace,
    pub(super) first_reader: TapePlace,
    /// How many tapes mention it.
    pub(super) tapes: AtomicU32,
    /// Whether anything may have been put in it.
    pub is_used: AtomicBool,
    /// Whether a caller has its address.
    pub is_exposed: AtomicBool,
    pub is_upload: AtomicBool,
    /// The thread on which its last tensor was dropped, or zero.
    dropped_on: AtomicUsize,
}

/// A recorder's id, which is zero for none, and an entry on its tape.
#[derive(Default)]
pub(super) struct TapePlace(AtomicU64);

impl TapePlace {
    #[inline]
    fn pack(recorder: u64, entry: EntryId) -> u64 {
        recorder << EntryId::BITS | u64::from(entry)
    }

    #[inline]
    pub fn get(&self) -> (u64, EntryId) {
        let both = self.0.load(Acquire);
        (both >> EntryId::BITS, both as EntryId)
    }

    #[inline]
    pub fn set(&self, recorder: u64, entry: EntryId) {
        self.0.store(Self::pack(recorder, entry), Release);
    }

    /// False if it is taken.
    #[inline]
    pub fn claim(&self, recorder: u64, entry: EntryId) -> bool {
        (self
            .0
            .compare_exchange(0, Self::pack(recorder, entry), Relaxed, Relaxed))
        .is_ok()
    }

    #[inline]
    pub fn clear(&self) {
        self.0.store(0, Release);
    }
}

impl Slot {
    #[inline]
    pub fn new(context: &'static Context, bytes: usize, packing: Packing) -> Handle {
        Arc::new(Self::unshared(context, bytes, packing))
    }

    /// On the same GPU, for a tensor that grows.
    pub fn room_beside(&self, bytes: usize) -> Handle {
        Self::new(self.context, bytes, Packing::Growing)
    }

    /// With the memory of `lender`. It counts as used, so that no plan takes it for a temporary.
    pub fn sharing(lender: &Handle) -> Handle {
        let mut slot = Self::unshared(lender.context, lender.bytes, lender.packing);
        (slot.lender, slot.is_used) = (Some(lender.clone()), true.into());
        Arc::new(slot)
    }

    /// For values that are gone. Whoever reads it gets the verdict, so it never needs memory.
    pub fn failed(context: &'static Context, bytes: usize, verdict: Verdict) -> Handle {
        let mut slot = Self::unshared(context, bytes, Packing::Loose);
        (slot.verdict, slot.has_verdict) = (Some(verdict).into(), true.into());
        slot.is_used = true.into();
        Arc::new(slot)
    }

    #[inline]
    fn unshared(context: &'static Context, bytes: usize, packing: Packing) -> Self {
        Self {
            context,
            lender: None,
            bytes,
            packing,
            block: OnceLock::new(),
            gain: AtomicU32::new(1f32.to_bits()),
            verdict: Mutex::new(None),
            has_verdict: AtomicBool::new(false),
            writer: TapePlace::default(),
            first_reader: TapePlace::default(),
            tapes: AtomicU32::new(0),
            is_used: AtomicBool::new(false),
            is_exposed: AtomicBool::new(false),
            is_upload: AtomicBool::new(false),
            dropped_on: AtomicUsize::new(0),
        }
    }

    pub fn gain(&self) -> f32 {
        f32::from_bits(self.gain.load(Relaxed))
    }

    pub fn set_gain(&self, gain: f32) {
        self.gain.store(gain.to_bits(), Relaxed);
    }

    /// Null until it has memory.
    pub fn address(&self) -> Address {
        let owner = self.lender.as_deref().unwrap_or(self);
        owner.block.get().map_or(Address(0), |block| block.address)
    }

    pub(super) fn shares_memory(&self) -> bool {
        self.lender.is_some()
    }

    /// Only the holder of the executor calls this.
    pub(super) fn allocate(&self) -> Result<Address> {
        if let Some(lender) = &self.lender {
            return lender.allocate();
        }
        if self.block.get().is_none() && self.bytes > 0 {
            let block = self.context.memory.allocate(self.bytes, self.packing)?;
            self.block.get_or_init(|| block);
        }
        Ok(self.address())
    }

    /// `None` if it is known to be sound, as far as the ops that have been launched go.
    #[inline]
    pub fn verdict(&self) -> Option<Verdict> {
        self.has_verdict
            .load(Relaxed)
            .then(|| self.open_verdict())?
    }

    #[inline(never)]
    fn open_verdict(&self) -> Option<Verdict> {
        let mut verdict = self.verdict.lock();
        if verdict.take_if(|verdict| verdict.has_passed()).is_some() {
            self.has_verdict.store(false, Relaxed);
        }
        verdict.clone()
    }

    pub(super) fn set_verdict(&self, new: Option<Verdict>) {
        let mut verdict = self.verdict.lock();
        self.has_verdict.store(new.is_some(), Relaxed);
        *verdict = new;
    }

    /// Its last tensor is gone.
    #[inline]
    pub fn mark_dropped(&self) {
        self.dropped_on.store(this_thread(), Release);
    }

    pub(super) fn is_dropped(&self) -> bool {
        self.dropped_on.load(Relaxed) != 0
    }

    /// Makes a temporary's slot that of a new buffer, if nothing else holds it and it has only
    /// ever been on a tape.
    #[inline]
    pub(super) fn reuse(handle: &mut Handle, bytes: usize) -> Option<()> {
        let slot = Arc::get_mut(handle)?;
        (slot.block.get_mut().is_none() && !*slot.has_verdict.get_mut()).then_some(())?;
        (slot.bytes, slot.packing, *slot.dropped_on.get_mut()) = (bytes, Packing::Loose, 0);
        *slot.gain.get_mut() = 1f32.to_bits();
        Some(())
    }
}

impl Tracked for Handle {
    fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    fn was_dropped_on(&self, thread: usize) -> bool {
        self.dropped_on.load(Acquire) == thread
    }
}

/// Distinct among live threads. Unlike `ThreadId`, it is there while a thread's locals drop.
#[inline]
pub(super) fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark) as usize)
}

impl Drop for Slot {
    #[inline]
    fn drop(&mut self) {
        if let Some(&block) = self.block.get().filter(|_| !fork::is_child()) {
            self.context.memory.free(block);
        }
    }
}
