//! The check that a kernel touches only live allocations.

use super::{lanes_of, Access, Fault, LANES};
use crate::allocations::{self, Allocation};

/// The allocations that this dispatch used last, which saves most trips to the shared table.
#[derive(Default)]
pub struct Global {
    recent: [Allocation; 8],
    oldest: usize,
    gpu: usize,
}

impl Global {
    pub fn start_dispatch(&mut self, gpu: usize) {
        *self = Global {
            gpu,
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
        let place = match allocations::find(address, address.saturating_add(size)) {
            Some(Allocation {
                gpu: Some(owner), ..
            }) if owner != self.gpu => {
                format!("in the memory of GPU {owner}, from GPU {}", self.gpu)
            }
            Some(allocation) => {
                self.recent[self.oldest] = allocation;
                self.oldest = (self.oldest + 1) % self.recent.len();
                return Ok(allocation);
            }
            None => allocations::describe(address),
        };
        Err(format!("bad access: {size}-byte {access} of {address:#x}, {place}").into())
    }
}
