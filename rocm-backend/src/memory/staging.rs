//! Uploads through a ring of pinned pages, so that they do not wait for the GPU's queued work.

use crate::error::Result;
use crate::hip::{Event, Hip, PinnedMemory, Stream};
use candle_kernels::hip::args::Address;

const PAGE: usize = 4 << 20;
const PAGES: usize = 4;

pub struct Staging {
    memory: PinnedMemory,
    /// For each page, when the GPU has finished reading it.
    drained: Vec<Event>,
    page: usize,
    used: usize,
}

impl Staging {
    pub fn new(hip: &'static Hip) -> Result<Self> {
        let drained = (0..PAGES).map(|_| Event::new(hip)).collect::<Result<_>>()?;
        Ok(Self {
            memory: PinnedMemory::new(hip, PAGES * PAGE)?,
            drained,
            page: 0,
            used: 0,
        })
    }

    /// # Safety
    /// `to` starts as many bytes of device memory as `data` has.
    pub unsafe fn upload(&mut self, stream: &Stream, to: Address, data: &[u8]) -> Result<()> {
        for (part, to) in data.chunks(PAGE).zip((to.0..).step_by(PAGE)) {
            if self.used + part.len() > PAGE {
                let next = (self.page + 1) % PAGES;
                self.drained[self.page].record(stream)?;
                self.drained[next].wait()?;
                (self.page, self.used) = (next, 0);
            }
            let staged = self.memory.on_host().add(self.page * PAGE + self.used);
            staged.copy_from_nonoverlapping(part.as_ptr(), part.len());
            self.used += part.len().next_multiple_of(256);
            stream.upload(Address(to), staged, part.len())?;
        }
        Ok(())
    }
}

/// Pinned memory for small readbacks. HIP stages those to other memory itself, and waits for that.
pub struct Readback(PinnedMemory);

impl Readback {
    pub const BYTES: usize = 1 << 20;

    pub fn new(hip: &Hip) -> Result<Self> {
        PinnedMemory::new(hip, Self::BYTES).map(Self)
    }

    /// # Safety
    /// `from` starts as many bytes of device memory as `to` has, which is at most `BYTES`.
    pub unsafe fn download(&mut self, stream: &Stream, to: &mut [u8], from: Address) -> Result<()> {
        let staged = std::slice::from_raw_parts_mut(self.0.on_host(), to.len());
        stream.download(staged, from)?;
        to.copy_from_slice(staged);
        Ok(())
    }
}
