//! A wave's registers. A 64-lane wave is two halves, so that one set of semantics serves both sizes.

use std::array;

pub const LANES: usize = 32;

/// One vector register of one half.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub struct Row(pub [u32; LANES]);

impl Row {
    #[inline(always)]
    pub fn splat(value: u32) -> Self {
        Row([value; LANES])
    }

    /// The lanes that hold no more than `limit`.
    #[inline(always)]
    pub fn at_most(&self, limit: u32) -> u32 {
        (0..LANES).fold(0, |lanes, lane| {
            lanes | if self.0[lane] <= limit { 1 << lane } else { 0 }
        })
    }

    #[inline(always)]
    pub fn plus(&self, value: u32) -> Self {
        let mut sum = *self;
        sum.0
            .iter_mut()
            .for_each(|word| *word = word.wrapping_add(value));
        sum
    }

    /// Takes the lanes of `new` that `mask` selects.
    #[inline(always)]
    pub fn blend(&mut self, new: &Row, mask: u32) {
        *self = Row(array::from_fn(|lane| {
            if mask & (1 << lane) != 0 {
                new.0[lane]
            } else {
                self.0[lane]
            }
        }));
    }
}

/// The set bits of a mask, lowest first.
#[inline(always)]
pub fn lanes_of(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then_some(mask.trailing_zeros() as usize % LANES);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// Positions in the vector register file. Those after the AGPRs are the simulator's own.
pub mod vgpr {
    pub const FIRST_AGPR: usize = 256;
    /// Three pairs, for sources that are scalar or have modifiers.
    pub const STAGING: usize = 512;
    /// A pair, for a source that DPP has permuted.
    pub const PERMUTED: usize = 518;
    /// A pair, for a value that two halves of one instruction pass on.
    pub const SPARE: usize = 520;
    pub const COUNT: usize = 522;
}

/// Positions in the scalar register file. Those after EXEC are the simulator's own.
pub mod sgpr {
    pub const VCC: u8 = 106;
    pub const TTMP: u8 = 108;
    pub const M0: u8 = 124;
    pub const EXEC: u8 = 126;
    pub const SCC: u8 = 128;
    /// The operands that `s_set_gpr_idx_on` offsets by M0.
    pub const INDEXED_OPERANDS: u8 = 130;
    pub const FLAT_SCRATCH: u8 = 132;
    /// Where writes to `null` go.
    pub const SINK: u8 = 136;
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Running,
    AtBarrier,
    Ended,
}

pub struct Wave {
    pub vgprs: [[Row; vgpr::COUNT]; 2],
    /// Longer than any `u8` index plus any operand's width.
    pub sgprs: [u32; 256 + 16],
    /// 1 for 32 lanes, 2 for 64.
    pub halves: usize,
    /// The end of the running block, unless an instruction has branched.
    pub pc: u64,
    pub state: State,
    /// Position in the workgroup.
    pub index: u8,
    /// Each lane's private memory, one after another.
    pub scratch: Vec<u32>,
    pub scratch_bytes_per_lane: u64,
    pub outstanding: wait_counters::Counters,
}

impl Wave {
    pub fn new() -> Self {
        Wave {
            vgprs: [[Row::default(); vgpr::COUNT]; 2],
            sgprs: [0; 256 + 16],
            halves: 1,
            pc: 0,
            state: State::Ended,
            index: 0,
            scratch: Vec::new(),
            scratch_bytes_per_lane: 0,
            outstanding: Default::default(),
        }
    }

    #[inline(always)]
    pub fn each_half(&self) -> std::ops::Range<usize> {
        0..self.halves.min(2)
    }

    pub fn lanes(&self) -> usize {
        self.halves * LANES
    }

    #[inline(always)]
    pub fn sgpr(&self, register: u8) -> u32 {
        self.sgprs[register as usize]
    }

    #[inline(always)]
    pub fn set_sgpr(&mut self, register: u8, value: u32) {
        self.sgprs[register as usize] = value;
    }

    #[inline(always)]
    pub fn sgpr_pair(&self, register: u8) -> u64 {
        u64::from(self.sgprs[register as usize])
            | u64::from(self.sgprs[register as usize + 1]) << 32
    }

    #[inline(always)]
    pub fn set_sgpr_pair(&mut self, register: u8, value: u64) {
        self.sgprs[register as usize] = value as u32;
        self.sgprs[register as usize + 1] = (value >> 32) as u32;
    }

    /// A bit for each lane: one register or two, by the wave's size.
    #[inline(always)]
    pub fn mask(&self, register: u8) -> u64 {
        match self.halves {
            1 => self.sgpr(register).into(),
            _ => self.sgpr_pair(register),
        }
    }

    #[inline(always)]
    pub fn set_mask(&mut self, register: u8, mask: u64) {
        match self.halves {
            1 => self.set_sgpr(register, mask as u32),
            _ => self.set_sgpr_pair(register, mask),
        }
    }

    #[inline(always)]
    pub fn exec(&self, half: usize) -> u32 {
        self.sgprs[sgpr::EXEC as usize + half]
    }

    #[inline(always)]
    pub fn lane(&mut self, register: usize, lane: usize) -> &mut u32 {
        &mut self.vgprs[lane / LANES % 2][register].0[lane % LANES]
    }

    /// Copies the active lanes of a vector register.
    pub fn copy_vgpr(&mut self, to: usize, from: usize) {
        for half in self.each_half() {
            let (row, exec) = (self.vgprs[half][from], self.exec(half));
            self.vgprs[half][to].blend(&row, exec);
        }
    }
}
