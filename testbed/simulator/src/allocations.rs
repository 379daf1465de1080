//! All memory that a kernel may touch. A GPU address is the host address of the same bytes.

use crate::config::CONFIG;
use crate::lock;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::{LazyLock, Mutex};

/// A NaN in every float type, and large as an integer.
pub const POISON: u32 = 0x7fff_7fff;

const PAGE: u64 = 4096;
/// Unmapped space between allocations, so that an overrun does not land in a neighbour.
const GAP: u64 = 1 << 20;
const POISON_FILE_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy, Default)]
pub struct Allocation {
    pub start: u64,
    pub end: u64,
    /// The GPU whose memory this is; `None` for host memory.
    pub gpu: Option<usize>,
}

impl Allocation {
    pub fn size(&self) -> u64 {
        self.end - self.start
    }

    pub fn holds(&self, start: u64, end: u64) -> bool {
        self.start <= start && end <= self.end
    }
}

struct Table {
    live: BTreeMap<u64, Allocation>,
    /// Host ranges that HIP has pinned. They may overlap.
    pinned: Vec<Allocation>,
    vram_used: BTreeMap<usize, u64>,
    /// Addresses only rise, so that a stale pointer never becomes valid again.
    next_address: u64,
}

static TABLE: Mutex<Table> = Mutex::new(Table {
    live: BTreeMap::new(),
    pinned: Vec::new(),
    vram_used: BTreeMap::new(),
    next_address: 1 << 44,
});

/// Returns `None` when memory is short. Host memory is zeroed; a GPU's holds poison.
pub fn allocate(size: u64, gpu: Option<usize>) -> Option<u64> {
    let mapped = size.checked_next_multiple_of(PAGE)?;
    let mut table = lock(&TABLE);
    if let Some(gpu) = gpu {
        if mapped > CONFIG.vram_bytes - *table.vram_used.entry(gpu).or_default() {
            return None;
        }
    }
    let start = map(table.next_address, mapped, libc::MAP_ANONYMOUS, -1)?;
    table.next_address += mapped + GAP;
    table.live.insert(
        start,
        Allocation {
            start,
            end: start + size,
            gpu,
        },
    );
    if let Some(gpu) = gpu {
        *table.vram_used.entry(gpu).or_default() += mapped;
        if CONFIG.checks {
            poison(start, mapped);
        }
    }
    Some(start)
}

/// Returns whether `start` was a live allocation.
pub fn free(start: u64) -> bool {
    let mut table = lock(&TABLE);
    let Some(allocation) = table.live.remove(&start) else {
        return false;
    };
    let mapped = allocation.size().next_multiple_of(PAGE);
    if let Some(gpu) = allocation.gpu {
        *table.vram_used.entry(gpu).or_default() -= mapped;
    }
    // SAFETY: `allocate` mapped exactly this range.
    unsafe { libc::munmap(start as _, mapped as usize) };
    true
}

pub fn vram_free(gpu: usize) -> u64 {
    CONFIG.vram_bytes - lock(&TABLE).vram_used.get(&gpu).unwrap_or(&0)
}

pub fn pin(start: u64, size: u64) {
    lock(&TABLE).pinned.push(Allocation {
        start,
        end: start + size,
        gpu: None,
    });
}

pub fn unpin(start: u64) {
    let pinned = &mut lock(&TABLE).pinned;
    if let Some(index) = pinned.iter().position(|range| range.start == start) {
        pinned.remove(index);
    }
}

/// The allocation that holds `address`. Pinned ranges do not count.
pub fn owner(address: u64) -> Option<Allocation> {
    let (_, &below) = lock(&TABLE).live.range(..=address).next_back()?;
    (address < below.end).then_some(below)
}

/// The allocation or pinned range that holds all of `start..end`.
pub fn find(start: u64, end: u64) -> Option<Allocation> {
    let table = lock(&TABLE);
    let below = table
        .live
        .range(..=start)
        .next_back()
        .map(|(_, below)| below);
    below
        .into_iter()
        .chain(&table.pinned)
        .find(|range| range.holds(start, end))
        .copied()
}

/// Says where an address lies relative to the nearest allocation.
pub fn describe(address: u64) -> String {
    let table = lock(&TABLE);
    let distance = |near: &&Allocation| {
        near.start
            .saturating_sub(address)
            .max(address.saturating_sub(near.end))
    };
    match table
        .live
        .values()
        .min_by_key(distance)
        .filter(|near| distance(near) < GAP / 2)
    {
        Some(near) => format!(
            "at offset {} of the {}-byte allocation at {:#x}",
            address.wrapping_sub(near.start) as i64,
            near.size(),
            near.start
        ),
        None => "near no live allocation".into(),
    }
}

fn map(address: u64, size: u64, flags: i32, file: i32) -> Option<u64> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = flags | libc::MAP_PRIVATE | libc::MAP_NORESERVE;
    // SAFETY: the address is only a hint, except over a range that the caller has just mapped.
    let start = unsafe { libc::mmap(address as _, size as usize, access, flags, file, 0) };
    (start != libc::MAP_FAILED).then_some(start as u64)
}

/// Large ranges map a file of poison copy-on-write, so that untouched pages cost nothing.
fn poison(start: u64, size: u64) {
    static FILE: LazyLock<Option<File>> = LazyLock::new(|| {
        // SAFETY: the name is a C string, and the descriptor is new.
        let mut file = unsafe {
            let descriptor = libc::memfd_create(c"poison".as_ptr(), libc::MFD_CLOEXEC);
            (descriptor >= 0).then(|| File::from_raw_fd(descriptor))?
        };
        file.write_all(&POISON.to_le_bytes().repeat(POISON_FILE_BYTES as usize / 4))
            .ok()?;
        Some(file)
    });
    for offset in (0..size).step_by(POISON_FILE_BYTES as usize) {
        let (start, size) = (start + offset, POISON_FILE_BYTES.min(size - offset));
        let file = (size == POISON_FILE_BYTES).then(|| FILE.as_ref()).flatten();
        if file
            .and_then(|file| map(start, size, libc::MAP_FIXED, file.as_raw_fd()))
            .is_none()
        {
            // SAFETY: the range is mapped, and not yet handed out.
            unsafe { std::slice::from_raw_parts_mut(start as *mut u32, size as usize / 4) }
                .fill(POISON);
        }
    }
}
