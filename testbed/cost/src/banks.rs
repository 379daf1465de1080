//! LDS's banks. An access takes a phase for each 128 bytes of lanes, and a phase takes as many
//! cycles as the most distinct words that its lanes want from one bank.

use crate::hardware::Family;

const BANK_BYTES: u32 = 4;
const ROW_BYTES: u32 = 32 * BANK_BYTES;

#[derive(Clone, Copy, PartialEq)]
pub enum LdsAccess {
    Read,
    Write,
    /// Lanes that name one word take turns, where reads and writes share a cycle.
    Atomic,
}

/// The lanes of each phase, among 32. Each half of a 64-lane wave has the same.
fn phases(family: Family, bytes: u32, access: LdsAccess) -> &'static [u32] {
    match bytes {
        ..=4 => &[u32::MAX],
        8 => &[0xffff, 0xffff_0000],
        _ if access == LdsAccess::Read && family != Family::Rdna4 => {
            &[0x00f0_000f, 0x000f_00f0, 0xf000_0f00, 0x0f00_f000]
        }
        _ => &[0xff, 0xff00, 0xff_0000, 0xff00_0000],
    }
}

/// The cycles of an access of `bytes` by each active lane, and how many are due to conflicts.
pub fn cycles(
    family: Family,
    offsets: &[u32; 32],
    active: u32,
    bytes: u32,
    access: LdsAccess,
) -> (u32, u32) {
    // The banks of aligned lanes coincide or are apart, so each lane's first word stands for all.
    let all_bits = offsets.iter().fold(0, |bits, offset| bits | offset);
    let aligned = all_bits.is_multiple_of(bytes.next_power_of_two());
    let bytes_to_try = if aligned { 1 } else { bytes };
    let (mut cycles, mut conflicts) = (0, 0);
    for lanes in phases(family, bytes, access) {
        let words = lanes_of(lanes & active).flat_map(|lane| {
            let first = offsets[lane];
            first / BANK_BYTES..=first.saturating_add(bytes_to_try - 1) / BANK_BYTES
        });
        let deepest = deepest_bank(words, access != LdsAccess::Atomic);
        cycles += deepest;
        conflicts += deepest.saturating_sub(1);
    }
    (cycles, conflicts)
}

fn deepest_bank(words: impl Iterator<Item = u32>, shares_words: bool) -> u32 {
    const BANKS: usize = (ROW_BYTES / BANK_BYTES) as usize;
    let (mut first, mut depths) = ([0; BANKS], [0u8; BANKS]);
    // Stays empty, and so costs nothing, unless there is a conflict.
    let mut later = Vec::new();
    for word in words {
        let bank = word as usize % BANKS;
        if depths[bank] == 0 {
            first[bank] = word;
        } else if shares_words && (first[bank] == word || later.contains(&word)) {
            continue;
        } else {
            later.push(word);
        }
        depths[bank] += 1;
    }
    depths.into_iter().max().unwrap_or(0).into()
}

/// The set bits of a mask, lowest first.
pub fn lanes_of(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then_some(mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lane
    })
}
