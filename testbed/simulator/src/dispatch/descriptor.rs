//! The 64 bytes that say how a kernel's waves start, as LLVM's AMDGPU guide defines them.

use super::packet::DispatchPacket;
use crate::allocations::POISON;
use crate::config::CONFIG;
use crate::isa::SCRATCH_RESOURCE;
use crate::machine::{sgpr, vgpr, Row, State, Wave, LANES};
use crate::target::Family;
use std::array;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct KernelDescriptor {
    _segment_sizes: [u32; 2],
    argument_bytes: u32,
    _unused: u32,
    entry_offset: i64,
    _reserved: [u32; 6],
    resources1: u32,
    resources2: u32,
    properties: u16,
    kernarg_preload: u16,
}

/// What is the same for every wave of a dispatch.
pub(super) struct WaveInputs<'a> {
    pub packet: &'a DispatchPacket,
    pub family: Family,
    pub user_sgprs: Vec<u32>,
}

impl KernelDescriptor {
    /// # Safety
    /// `address` is that of a `.kd` symbol in a loaded code object.
    pub unsafe fn at(address: u64) -> Self {
        (address as *const Self).read_unaligned()
    }

    pub fn has_dynamic_stack(&self) -> bool {
        self.properties & 1 << 11 != 0
    }

    pub fn wave_size(&self) -> usize {
        if self.properties & 1 << 10 != 0 {
            32
        } else {
            64
        }
    }

    pub(super) fn most_argument_bytes(&self) -> u64 {
        const HIPS_LIMIT: u64 = 4096;
        match self.argument_bytes {
            // Not stated, as in rocBLAS's assembly.
            0 => HIPS_LIMIT,
            bytes => bytes.into(),
        }
    }

    /// Whether RDNA keeps a workgroup's waves to one CU.
    pub(super) fn has_cu_mode(&self) -> bool {
        self.resources1 & 1 << 29 == 0
    }

    pub(super) fn vgpr_count(&self, family: Family) -> usize {
        let granule = if self.wave_size() == 32 || family.is_cdna() {
            8
        } else {
            4
        };
        ((self.resources1 as usize & 63) + 1) * granule
    }

    fn preloaded_words(&self) -> usize {
        usize::from(self.kernarg_preload & 127)
    }

    /// The first scalar registers, which are the same in every wave.
    pub(super) fn user_sgprs(&self, packet: &DispatchPacket, queue: u64, id: u64) -> Vec<u32> {
        let pair = |value: u64| [value as u32, (value >> 32) as u32];
        let offered: [&[u32]; 7] = [
            &SCRATCH_RESOURCE,
            &pair(packet as *const _ as u64),
            &pair(queue),
            &pair(packet.kernarg),
            &pair(id),
            &pair(0), // flat scratch
            &[packet.scratch_bytes],
        ];
        let mut values = Vec::new();
        for (bit, words) in offered.iter().enumerate() {
            if self.properties & 1 << bit != 0 {
                values.extend_from_slice(words);
            }
        }
        let first = usize::from(self.kernarg_preload >> 7);
        for word in first..first + self.preloaded_words() {
            // SAFETY: the compiler preloads only arguments, which HIP has written.
            values.push(unsafe { *(packet.kernarg as *const u32).add(word) });
        }
        values.resize(self.resources2 as usize >> 1 & 31, 0);
        values
    }

    /// Readies wave `index` of the workgroup `id`, which has `shape` work-items.
    pub(super) fn start(
        &self,
        wave: &mut Wave,
        inputs: &WaveInputs,
        id: [u32; 3],
        shape: [u32; 3],
        index: usize,
    ) {
        const COMPATIBILITY_PROLOGUE: u64 = 256;
        let family = inputs.family;
        let items = shape.iter().product::<u32>() as usize;
        let first_item = index * self.wave_size();
        wave.halves = self.wave_size() / LANES;
        wave.index = index as u8;
        wave.state = State::Running;
        wave.outstanding.clear();
        wave.pc = inputs.packet.kernel.wrapping_add_signed(self.entry_offset);
        if self.preloaded_words() > 0 {
            wave.pc += COMPATIBILITY_PROLOGUE;
        }
        let scratch_words = inputs.packet.scratch_bytes.div_ceil(4) as usize;
        wave.scratch_bytes_per_lane = scratch_words as u64 * 4;
        wave.scratch.resize(scratch_words * self.wave_size(), 0);
        if CONFIG.checks {
            self.poison(wave, family);
        }

        let mut next = inputs.user_sgprs.len();
        wave.sgprs[..next].copy_from_slice(&inputs.user_sgprs);
        let info = u32::from(index == 0) << 31
            | (index as u32) << 20
            | items.div_ceil(self.wave_size()) as u32;
        let scratch_offset = 0;
        for (bit, value) in [
            (7, id[0]),
            (8, id[1]),
            (9, id[2]),
            (10, info),
            (0, scratch_offset),
        ] {
            if self.resources2 & 1 << bit != 0 && family != Family::Rdna4 {
                wave.sgprs[next] = value;
                next += 1;
            }
        }
        wave.set_sgpr(sgpr::TTMP + 7, id[1] | id[2] << 16);
        wave.set_sgpr(sgpr::TTMP + 8, (index as u32) << 25);
        wave.set_sgpr(sgpr::TTMP + 9, id[0]);
        wave.set_sgpr(sgpr::SCC, 0);
        wave.set_sgpr(sgpr::INDEXED_OPERANDS, 0);
        let active = self.wave_size().min(items - first_item);
        wave.set_sgpr_pair(sgpr::EXEC, u64::MAX >> (64 - active));

        let dimensions = (self.resources2 as usize >> 11 & 3).min(2) + 1;
        for half in wave.each_half() {
            let item = |lane| (first_item + half * LANES + lane) as u32;
            let rows = &mut wave.vgprs[half];
            let mut ids = [Row(array::from_fn(item)), Row::splat(0), Row::splat(0)];
            if items != shape[0] as usize {
                ids[0].0 = array::from_fn(|lane| item(lane) % shape[0]);
                ids[1].0 = array::from_fn(|lane| item(lane) / shape[0] % shape[1]);
                ids[2].0 = array::from_fn(|lane| item(lane) / (shape[0] * shape[1]));
            }
            if family.packs_workitem_ids() {
                ids[dimensions..].fill(Row::splat(0));
                rows[0].0 = array::from_fn(|lane| {
                    ids[0].0[lane] | ids[1].0[lane] << 10 | ids[2].0[lane] << 20
                });
            } else {
                rows[..dimensions].copy_from_slice(&ids[..dimensions]);
            }
        }
    }

    fn poison(&self, wave: &mut Wave, family: Family) {
        let count = self.vgpr_count(family).min(vgpr::FIRST_AGPR);
        for half in wave.each_half() {
            wave.vgprs[half][..count].fill(Row::splat(POISON));
            if family.is_cdna() {
                wave.vgprs[half][vgpr::FIRST_AGPR..][..count].fill(Row::splat(POISON));
            }
        }
        wave.sgprs[..sgpr::EXEC as usize].fill(POISON);
        wave.scratch.fill(POISON);
    }
}
