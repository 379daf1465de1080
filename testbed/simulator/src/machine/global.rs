//! The check that a kernel touches only live allocations.

use super::{lanes_of, Access, Fault, LANES};
use crate::allocations::{self, Allocation};

/// The allocations that this dispatch used last, which saves most trips to the shared table.
#[derive(Default)]
pub struct Global {
    recent: [Allocation; 8],
    oldest: usize,
    gpu: usize,
    /// RCCL reads elements of one or two bytes by the aligned word, even the last of them.
    reads_words: bool,
}

impl Global {
    pub fn start_dispatch(&mut self, gpu: usize, reads_words: bool) {
        *self = Global {
            gpu,
            reads_words,
            ..Global::default()
        };
    }

    #[inline]
    pub fn check_lanes(
        &mut self,
        addresses: &[u64; LANES],
        active: u32,
        size: u64,
        access: Access,
    ) -> Result<(), Fault> {
        let Some(first) = lanes_of(active).next() else {
            return Ok(());
        };
        let allocation = self.check(addresses[first], size, access)?;
        let last_offset = allocation.size() - size;
        let offset = |address: &u64| address.wrapping_sub(allocation.start);
        if addresses.iter().map(offset).fold(0, u64::max) > last_offset {
            for lane in lanes_of(active).filter(|&lane| offset(&addresses[lane]) > last_offset) {
                self.check(addresses[lane], size, access)?;
            }
        }
        Ok(())
    }

    #[inline]
    pub fn check(&mut self, address: u64, size: u64, access: Access) -> Result<Allocation, Fault> {
        let end = address.saturating_add(size);
        match self
            .recent
            .iter()
            .find(|allocation| allocation.holds(address, end))
        {
            Some(&allocation) => Ok(allocation),
            None => self.look_up(address, size, access),
        }
    }

    #[cold]
    fn look_up(&mut self, address: u64, size: u64, access: Access) -> Result<Allocation, Fault> {
        let is_word = self.reads_words && size == 4 && address.is_multiple_of(4);
        let needed = match access {
            Access::Read if is_word => 1,
            _ => size,
        };
        let place = match allocations::find(address, address.saturating_add(needed)) {
            Some(Allocation {
                gpu: Some(owner), ..
            }) if owner != self.gpu => {
                format!("in the memory of GPU {owner}, from GPU {}", self.gpu)
            }
            Some(allocation) => {
                self.recent[self.oldest] = allocation;
                self.oldest = (self.oldest + 1) % self.recent.len();
                let end = allocation.end.max(address + size);
                return Ok(Allocation { end, ..allocation });
            }
            None => allocations::describe(address),
        };
        Err(format!("bad access: {size}-byte {access} of {address:#x}, {place}").into())
    }
}
