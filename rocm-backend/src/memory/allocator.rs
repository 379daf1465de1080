//! A caching allocator: best fit within segments from the driver, with splitting and merging.
//!
//! All work is on one stream, so a block may be reused as soon as it is returned. Returning one
//! never calls the driver, so tensors can be dropped anywhere, even as the process exits.

use super::packing::{Packing, ALIGNMENT, LARGEST_SHARED_SEGMENT};
use crate::{Error, Result};
use candle_kernels::hip::args::Address;
use std::collections::{BTreeMap, BTreeSet};

/// Blocks up to this size have segments of their own, so that they never pin a large one.
const SMALL: usize = 1 << 20;
/// The GPU's large page.
const SEGMENT_UNIT: usize = 2 << 20;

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
    /// Held by live tensors.
    pub live: usize,
    /// Taken from the driver: the live bytes and the cache.
    pub reserved: usize,
    /// The most that `reserved` has been.
    pub peak: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Pool {
    Small,
    Large,
    /// Segments cut to fit several blocks of this size, and no other.
    Alike(usize),
    /// Segments that each hold all the weights of a model of this size.
    Together(usize),
    /// Segments of exactly one block, which are never reused.
    Exact,
}

#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub address: Address,
    size: usize,
    pool: Pool,
    segment: Address,
    segment_size: usize,
}

impl Block {
    fn end(&self) -> Address {
        Address(self.address.0 + self.size as u64)
    }

    fn is_whole_segment(&self) -> bool {
        self.size == self.segment_size
    }
}

#[derive(Default)]
pub struct Allocator {
    free_by_address: BTreeMap<Address, Block>,
    free_by_size: BTreeSet<(Pool, usize, Address)>,
    /// Exact segments that wait to go back to the driver.
    retired: Vec<Block>,
    /// The bytes in segments that are wholly free.
    idle: usize,
    idle_limit: usize,
    pub exact: bool,
    pub usage: MemoryUse,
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
        let (pool, size) = match (packing, size.next_multiple_of(ALIGNMENT)) {
            _ if self.exact => (Pool::Exact, size),
            (Packing::Alone, _) => (Pool::Exact, size),
            (Packing::Alike(_), size) => (Pool::Alike(size), size),
            (Packing::Together(total), size) => (Pool::Together(total), size),
            (Packing::Loose, size @ ..=SMALL) => (Pool::Small, size),
            (Packing::Loose, size) => (Pool::Large, size),
        };
        let mut block = match self.take_best_fit(pool, size) {
            Some(block) => block,
            None => self.grow(pool, size, packing, driver)?,
        };
        if block.size > size {
            let rest = block.size - size;
            block.size = size;
            self.list(Block {
                address: block.end(),
                size: rest,
                ..block
            });
        }
        self.usage.live += size;
        Ok(block)
    }

    pub fn free(&mut self, mut block: Block) {
        self.usage.live -= block.size;
        if block.pool == Pool::Exact {
            return self.retired.push(block);
        }
        let before = self
            .free_by_address
            .range(..block.address)
            .next_back()
            .map(|(_, b)| *b);
        if let Some(before) =
            before.filter(|b| b.segment == block.segment && b.end() == block.address)
        {
            self.unlist(before);
            block = Block {
                size: before.size + block.size,
                ..before
            };
        }
        let after = self.free_by_address.get(&block.end()).copied();
        if let Some(after) = after.filter(|after| after.segment == block.segment) {
            self.unlist(after);
            block.size += after.size;
        }
        self.list(block);
    }

    /// Brings the cache within its bound.
    pub fn trim(&mut self, driver: &impl DeviceMemory) -> Result<()> {
        self.trim_to(self.idle_limit, driver)
    }

    /// The smallest segments go first: a large one can stand in for them, but not the reverse.
    pub fn trim_to(&mut self, idle_limit: usize, driver: &impl DeviceMemory) -> Result<()> {
        while self.idle > idle_limit {
            let mut blocks = self
                .free_by_size
                .iter()
                .map(|(.., at)| self.free_by_address[at]);
            let Some(segment) = blocks.find(Block::is_whole_segment) else {
                break;
            };
            self.unlist(segment);
            self.retired.push(segment);
        }
        while let Some(segment) = self.retired.pop() {
            self.usage.reserved -= segment.size;
            driver.release(segment.address)?;
        }
        Ok(())
    }

    fn take_best_fit(&mut self, pool: Pool, size: usize) -> Option<Block> {
        let (found, _, address) = self.free_by_size.range((pool, size, Address(0))..).next()?;
        let block = (*found == pool).then(|| self.free_by_address[address])?;
        self.unlist(block);
        Some(block)
    }

    fn grow(
        &mut self,
        pool: Pool,
        asked: usize,
        packing: Packing,
        driver: &impl DeviceMemory,
    ) -> Result<Block> {
        let holding = |blocks: usize| (blocks * asked).next_multiple_of(SEGMENT_UNIT);
        let least = if pool == Pool::Exact {
            asked
        } else {
            holding(1)
        };
        let mut size = match (pool, packing) {
            // The segment size that wastes least over all the blocks.
            (Pool::Alike(_), Packing::Alike(all)) => (1..=all.min(LARGEST_SHARED_SEGMENT / asked))
                .min_by_key(|&blocks| all.div_ceil(blocks) * holding(blocks))
                .map_or(least, holding),
            // Not rounded, which would be 3% of a small model.
            (Pool::Together(total), _) => total,
            _ => least,
        };
        self.trim(driver)?;
        let mut reserved = driver.reserve(size)?;
        if reserved.is_none() {
            self.trim_to(0, driver)?;
            size = least;
            reserved = driver.reserve(size)?;
        }
        let Some(address) = reserved else {
            let (held, free) = (self.usage.reserved, driver.available()?);
            return Err(Error::OutOfMemory { asked, held, free });
        };
        self.usage.reserved += size;
        self.usage.peak = self.usage.peak.max(self.usage.reserved);
        Ok(Block {
            address,
            size,
            pool,
            segment: address,
            segment_size: size,
        })
    }

    fn list(&mut self, block: Block) {
        self.free_by_address.insert(block.address, block);
        self.free_by_size
            .insert((block.pool, block.size, block.address));
        self.idle += if block.is_whole_segment() {
            block.size
        } else {
            0
        };
    }

    fn unlist(&mut self, block: Block) {
        self.free_by_address.remove(&block.address);
        self.free_by_size
            .remove(&(block.pool, block.size, block.address));
        self.idle -= if block.is_whole_segment() {
            block.size
        } else {
            0
        };
    }
}

#[cfg(test)]
#[path = "allocator_tests.rs"]
mod tests;
