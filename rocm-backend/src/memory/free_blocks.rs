//! The free parts of the driver's segments, merged with their neighbours and sorted for best fit.

use candle_kernels::hip::args::Address;
use std::collections::{BTreeMap, BTreeSet};

/// Blocks of different pools never share a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pool {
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
    pub(super) size: usize,
    /// How much of it was asked for. The rest is room for a tensor that grows.
    pub(super) used: usize,
    pub(super) is_growing: bool,
    pub(super) pool: Pool,
    pub(super) segment: Address,
    pub(super) segment_size: usize,
}

impl Block {
    pub(super) fn end(&self) -> Address {
        Address(self.address.0 + self.size as u64)
    }

    fn idle_bytes(&self) -> usize {
        match self.size == self.segment_size {
            true => self.size,
            false => 0,
        }
    }
}

#[derive(Default)]
pub struct FreeBlocks {
    by_address: BTreeMap<Address, Block>,
    by_size: BTreeSet<(Pool, usize, Address)>,
    /// The bytes in segments that are wholly free.
    pub idle: usize,
}

impl FreeBlocks {
    pub fn insert(&mut self, mut block: Block) {
        let before = self.by_address.range(..block.address).next_back();
        let touches =
            |before: &Block| before.segment == block.segment && before.end() == block.address;
        if let Some(before) = before.map(|(_, before)| *before).filter(touches) {
            self.unlist(before);
            block = Block {
                size: before.size + block.size,
                ..before
            };
        }
        let after = self.by_address.get(&block.end()).copied();
        if let Some(after) = after.filter(|after| after.segment == block.segment) {
            self.unlist(after);
            block.size += after.size;
        }
        self.by_address.insert(block.address, block);
        self.by_size.insert((block.pool, block.size, block.address));
        self.idle += block.idle_bytes();
    }

    /// The smallest block of `size` or more, in a segment of at most `max_segment`.
    pub fn take_best_fit(&mut self, pool: Pool, size: usize, max_segment: usize) -> Option<Block> {
        let range = (pool, size, Address(0))..=(pool, max_segment.max(size), Address(u64::MAX));
        let mut fitting = self
            .by_size
            .range(range)
            .map(|(.., at)| self.by_address[at]);
        let block = fitting.find(|block| block.segment_size <= max_segment)?;
        Some(self.unlist(block))
    }

    /// The smallest segments go first: a large one can stand in for them, but not the reverse.
    pub fn take_idle_segment(&mut self) -> Option<Block> {
        let mut blocks = self.by_size.iter().map(|(.., at)| self.by_address[at]);
        let segment = blocks.find(|block| block.idle_bytes() > 0)?;
        Some(self.unlist(segment))
    }

    /// The largest wholly free segment for large blocks, of over `least` bytes and up to `most`.
    pub fn idle_segment(&self, least: usize, most: usize) -> Option<Block> {
        let last = |size| (Pool::Large, size, Address(u64::MAX));
        (self.by_size.range(last(least)..=last(most)))
            .map(|(.., at)| self.by_address[at])
            .rfind(|block| block.idle_bytes() > 0)
    }

    pub fn unlist(&mut self, block: Block) -> Block {
        self.by_address.remove(&block.address);
        self.by_size
            .remove(&(block.pool, block.size, block.address));
        self.idle -= block.idle_bytes();
        block
    }
}
