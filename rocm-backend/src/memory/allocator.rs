//! A caching allocator: best fit within segments from the driver, with splitting and merging.
//!
//! All work is on one stream, so a block may be reused as soon as it is returned. Returning one
//! never calls the driver, so tensors can be dropped anywhere, even as the process exits.

use super::free_blocks::{Block, FreeBlocks, Pool};
use super::packing::{Packing, ALIGNMENT, MAX_SHARED_SEGMENT};
use crate::error::{Error, Result};
use candle_kernels::hip::args::Address;

/// Blocks up to this size have segments of their own, so that they never pin a large one.
const SMALL: usize = 1 << 20;
const MAX_SMALL_SEGMENT: usize = 32 << 20;
/// The GPU's large page.
const SEGMENT_UNIT: usize = 2 << 20;
/// A larger block goes only in a segment of at most this many times its size. It may live long,
/// and until it is freed nothing of its segment can go back to the driver.
const MAX_PINNED_RATIO: usize = 4;
/// A segment up to this size is kept however little it is used: giving it back waits for the GPU.
const MAX_UNUSED_SEGMENT: usize = 128 << 20;
/// A new segment for growing blocks is this fraction of them all, or holds two.
const GROWING_SEGMENTS: usize = 16;
/// How many freed blocks wait to be used again as they are, before they are merged.
const RECENT_BLOCKS: usize = 32;

/// The driver's side of allocation.
pub trait DeviceMemory {
    /// `None` when there is no room.
    fn reserve(&self, bytes: usize) -> Result<Option<Address>>;
    /// Waits for the work that may still use the segment.
    fn release(&self, segment: Address) -> Result<()>;
    fn available(&self) -> Result<usize>;
}

/// A process's memory on one GPU, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUse {
    /// Held by live tensors, or owed to those that the calling thread's pending ops will write.
    pub live: usize,
    /// Taken from the driver: the live bytes and the cache.
    pub reserved: usize,
    /// The most that `reserved` has been.
    pub peak: usize,
}

#[derive(Default)]
pub struct Allocator {
    /// The latest last. Each layer of a model asks for what the one before has freed, and finding
    /// it here costs a tenth of what splitting and merging do.
    recent: Vec<Block>,
    free: FreeBlocks,
    /// Segments that wait to go back to the driver.
    retired: Vec<Block>,
    idle_limit: usize,
    small_reserved: usize,
    /// Of the live blocks that are [`Packing::Growing`].
    growing_bytes: usize,
    /// The size that was last given headroom.
    growing: usize,
    /// An idle segment that was too large to use, and the bytes reserved instead since its last use.
    passed_over: Option<(Address, usize)>,
    pub exact: bool,
    pub usage: MemoryUse,
    /// How often the driver has given a segment.
    pub driver_allocations: u64,
}

/// What is computed from a whole KV cache is a slightly larger tensor for each token. With a
/// quarter more than it needs, it outgrows its blocks only a logarithmic number of times.
fn with_headroom(size: usize) -> usize {
    (size + size / 4).next_multiple_of(ALIGNMENT)
}

impl Allocator {
    /// Wholly free segments beyond `idle_limit` bytes go back to the driver.
    pub fn new(idle_limit: usize) -> Self {
        Self {
            idle_limit,
            ..Self::default()
        }
    }

    pub fn allocate(
        &mut self,
        bytes: usize,
        packing: Packing,
        driver: &impl DeviceMemory,
    ) -> Result<Block> {
        // Beyond any real memory, and low enough that rounding up cannot overflow.
        let size = bytes.min(isize::MAX as usize);
        let (pool, used) = match (packing, size.next_multiple_of(ALIGNMENT)) {
            _ if self.exact => (Pool::Exact, size),
            (Packing::Alone, _) => (Pool::Exact, size),
            (Packing::Alike(_), size) => (Pool::Alike(size), size),
            (Packing::Together(total), size) => (Pool::Together(total), size),
            (Packing::Loose | Packing::Growing, size @ ..=SMALL) => (Pool::Small, size),
            (Packing::Loose | Packing::Growing, size) => (Pool::Large, size),
        };
        let is_growing = packing == Packing::Growing;
        let fitting = used..=if is_growing {
            used
        } else {
            with_headroom(used)
        };
        let fits = |block: &Block| block.pool == pool && fitting.contains(&block.size);
        let block = match self.recent.iter().rposition(fits) {
            Some(at) => self.recent.remove(at),
            None => self.carve(pool, used, packing, driver)?,
        };
        self.usage.live += used;
        self.growing_bytes += if is_growing { used } else { 0 };
        Ok(Block {
            used,
            is_growing,
            ..block
        })
    }

    /// What a buffer of `bytes` adds to [`MemoryUse::live`].
    pub fn footprint(&self, bytes: usize) -> usize {
        match self.exact {
            true => bytes,
            false => bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(bytes),
        }
    }

    pub fn free(&mut self, block: Block) {
        self.usage.live -= block.used;
        self.growing_bytes -= if block.is_growing { block.used } else { 0 };
        match block.pool {
            Pool::Exact => self.retired.push(block),
            Pool::Alike(_) | Pool::Together(_) => self.free.insert(block),
            Pool::Small | Pool::Large => {
                if self.recent.len() == RECENT_BLOCKS {
                    self.free.insert(self.recent.remove(0));
                }
                self.recent.push(block);
            }
        }
    }

    /// Brings the cache within its bound.
    pub fn trim(&mut self, driver: &impl DeviceMemory) -> Result<()> {
        self.trim_to(self.idle_limit, driver)
    }

    pub fn trim_to(&mut self, idle_limit: usize, driver: &impl DeviceMemory) -> Result<()> {
        // Recent blocks go last: they are the likeliest to be wanted, and show which tensors grow.
        while self.free.idle + self.recent.iter().map(|block| block.size).sum::<usize>()
            > idle_limit
        {
            match self.free.take_idle_segment() {
                Some(segment) => self.retired.push(segment),
                None => self.merge_recent(),
            }
        }
        while let Some(segment) = self.retired.pop() {
            self.usage.reserved -= segment.size;
            if segment.pool == Pool::Small {
                self.small_reserved -= segment.size;
            }
            driver.release(segment.address)?;
        }
        Ok(())
    }

    fn merge_recent(&mut self) {
        self.recent
            .drain(..)
            .for_each(|block| self.free.insert(block));
    }

    /// Whether a block that is only a little too small has just been freed.
    fn is_growing(&mut self, used: usize) -> bool {
        let is_outgrown = |block: &Block| (used - used / 16..used).contains(&block.size);
        if self.recent.iter().any(is_outgrown) {
            self.growing = used;
        }
        self.growing == used
    }

    #[inline(never)]
    fn carve(
        &mut self,
        pool: Pool,
        used: usize,
        packing: Packing,
        driver: &impl DeviceMemory,
    ) -> Result<Block> {
        let has_room = packing == Packing::Growing;
        let size = match pool {
            Pool::Small | Pool::Large if !has_room && self.is_growing(used) => with_headroom(used),
            _ => used,
        };
        let max_segment = match pool {
            Pool::Large if has_room => size
                .saturating_add(self.growing_bytes)
                .saturating_mul(MAX_PINNED_RATIO),
            Pool::Large => size.saturating_mul(MAX_PINNED_RATIO),
            _ => usize::MAX,
        };
        // Headroom is not worth a larger block while the cache has one that will do for now.
        let found = (self.free.take_best_fit(pool, used, max_segment)).or_else(|| {
            self.merge_recent();
            let own = self.free.take_best_fit(pool, used, max_segment);
            // A KV cache that was made of small blocks goes on using their segments.
            let may_stay = has_room && pool == Pool::Large;
            own.or_else(|| {
                may_stay.then(|| self.free.take_best_fit(Pool::Small, used, usize::MAX))?
            })
        });
        let mut block = match found {
            Some(block) => block,
            None => {
                self.pass_over(size, max_segment);
                self.grow(pool, [used, size], packing, driver)?
            }
        };
        self.passed_over
            .take_if(|(segment, _)| *segment == block.segment);
        if block.size > size {
            let rest = std::mem::replace(&mut block.size, size) - size;
            self.free.insert(Block {
                address: block.end(),
                size: rest,
                ..block
            });
        }
        Ok(block)
    }

    /// A segment that stays idle while smaller ones are reserved beside it goes back to the driver,
    /// as when a model's largest weight was cast first. One that is used in between stays.
    fn pass_over(&mut self, size: usize, max_segment: usize) {
        let Some(idle) = self
            .free
            .idle_segment(max_segment.max(MAX_UNUSED_SEGMENT), usize::MAX)
        else {
            return;
        };
        let earlier = self.passed_over.filter(|(at, _)| *at == idle.segment);
        let bytes = size + earlier.map_or(0, |(_, bytes)| bytes);
        self.passed_over = Some((idle.segment, bytes));
        if bytes > idle.size / MAX_PINNED_RATIO {
            self.passed_over = None;
            self.retired.push(self.free.unlist(idle));
        }
    }

    /// Gives up `bytes` of the idle segments that are too small for a block that has grown to `size`.
    fn retire_outgrown(&mut self, size: usize, mut bytes: usize) {
        while let Some(idle) = (bytes > 0)
            .then(|| self.free.idle_segment(0, size - 1))
            .flatten()
        {
            bytes = bytes.saturating_sub(idle.size);
            self.retired.push(self.free.unlist(idle));
        }
    }

    /// A new segment for `wanted` bytes, or if memory is short anything that holds `asked`.
    fn grow(
        &mut self,
        pool: Pool,
        [asked, wanted]: [usize; 2],
        packing: Packing,
        driver: &impl DeviceMemory,
    ) -> Result<Block> {
        let rounded = |bytes: usize| match pool {
            Pool::Exact => bytes,
            _ => bytes.next_multiple_of(SEGMENT_UNIT),
        };
        let mut size = match (pool, packing) {
            // The segment size that wastes least over all the blocks.
            (Pool::Alike(_), Packing::Alike(all)) => (1..=all.min(MAX_SHARED_SEGMENT / asked))
                .min_by_key(|&blocks| all.div_ceil(blocks) * rounded(blocks * asked))
                .map_or(rounded(asked), |blocks| rounded(blocks * asked)),
            // Not rounded, which would be 3% of a small model.
            (Pool::Together(total), _) => total,
            (Pool::Small, _) => rounded((self.small_reserved / 4).clamp(wanted, MAX_SMALL_SEGMENT)),
            // The tensors of a KV cache move to larger blocks one after another. Side by side, those
            // that they leave merge, and make room for the next.
            (Pool::Large, Packing::Growing) => {
                let others = self.growing_bytes / asked;
                let size = rounded((others / GROWING_SEGMENTS).max(others.clamp(1, 2)) * asked);
                self.retire_outgrown(asked, size);
                size
            }
            _ => rounded(wanted),
        };
        self.trim(driver)?;
        let mut reserved = driver.reserve(size)?;
        if reserved.is_none() {
            self.trim_to(0, driver)?;
            size = rounded(asked);
            reserved = driver.reserve(size)?;
        }
        let Some(address) = reserved else {
            let mut pools = [pool, Pool::Large]
                .into_iter()
                .filter(|_| pool != Pool::Exact);
            let any_fit = pools.find_map(|pool| self.free.take_best_fit(pool, asked, usize::MAX));
            let (held, free) = (self.usage.reserved, driver.available()?);
            return any_fit.ok_or(Error::OutOfMemory { asked, held, free });
        };
        self.driver_allocations += 1;
        self.usage.reserved += size;
        self.usage.peak = self.usage.peak.max(self.usage.reserved);
        if pool == Pool::Small {
            self.small_reserved += size;
        }
        Ok(Block {
            address,
            size,
            used: 0,
            is_growing: false,
            pool,
            segment: address,
            segment_size: size,
        })
    }
}

#[cfg(test)]
mod tests;
