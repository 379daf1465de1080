//! The parts of the model that need no simulator. Its tests run whole kernels.

use crate::banks::cycles;
use crate::hardware::Family;
use crate::*;
use std::array::from_fn;

fn issue(target: &str, text: &str) -> Issue {
    let mut issue = Issue::default();
    issue.add(text, &Hardware::of(target));
    issue
}

#[test]
fn matrix_cycles_are_those_of_amds_calculator() {
    for (target, name, cycles) in [
        ("gfx1100", "wmma_f32_16x16x16_f16", 32),
        ("gfx1100", "wmma_i32_16x16x16_iu8", 32),
        ("gfx1100", "wmma_i32_16x16x16_iu4", 16),
        ("gfx1201", "wmma_f32_16x16x16_bf16", 16),
        ("gfx1201", "wmma_i32_16x16x16_iu8", 8),
        ("gfx1201", "wmma_i32_16x16x32_iu4", 8),
        ("gfx90a", "mfma_f32_16x16x16f16", 32),
        ("gfx90a", "mfma_f32_32x32x8bf16_1k", 64),
        ("gfx90a", "mfma_f32_32x32x4bf16_1k", 64),
        ("gfx90a", "mfma_f32_16x16x2bf16", 32),
        ("gfx90a", "mfma_f32_32x32x1f32", 64),
        ("gfx90a", "mfma_f32_4x4x4f16", 8),
        ("gfx90a", "mfma_i32_16x16x16i8", 32),
        ("gfx90a", "mfma_f64_16x16x4f64", 32),
        ("gfx90a", "mfma_f64_4x4x4f64", 16),
        ("gfx942", "mfma_f32_16x16x16_bf16", 16),
        ("gfx942", "mfma_f32_32x32x8_f16", 32),
        ("gfx942", "mfma_f32_16x16x4_4b_f16", 32),
        ("gfx942", "mfma_f32_16x16x4_f32", 32),
        ("gfx942", "mfma_f32_16x16x8_xf32", 16),
        ("gfx942", "mfma_i32_16x16x32_i8", 16),
    ] {
        let found = issue(target, &format!("v_{name} v[0:3], v4, v5, v[0:3]"));
        assert_eq!(
            (found.matrix_cycles, found.vector_cycles),
            (cycles, 0),
            "{name}"
        );
    }
}

#[test]
fn slow_vector_instructions_count_for_more() {
    for (text, rdna3, cdna2) in [
        ("v_fma_f32 v0, v1, v2, v3", 1, 4),
        ("v_dual_mov_b32 v0, v1 :: v_dual_mov_b32 v1, v2", 1, 4),
        ("v_exp_f32_e32 v0, v1", 4, 16),
        ("v_mul_hi_u32 v0, v1, v2", 4, 4),
        ("v_mul_hi_u32_u24_e32 v0, v1, v2", 1, 4),
        ("v_lshlrev_b64 v[0:1], 2, v[0:1]", 2, 4),
        ("v_add_f64 v[0:1], v[0:1], v[2:3]", 32, 4),
        ("s_add_u32 s0, s0, 1", 0, 0),
    ] {
        let found = ["gfx1100", "gfx90a"].map(|target| issue(target, text).vector_cycles);
        assert_eq!(found, [rdna3, cdna2], "{text}");
    }
}

/// AMD's counters on an MI300X, for 64 reads by 64 lanes, at strides that double up to 256 bytes.
#[test]
fn strided_reads_conflict_as_measured_on_cdna3() {
    let measured: [(u32, &[u32]); 3] = [
        (4, &[0, 128, 384, 896, 1920, 3968, 3968]),
        (8, &[0, 256, 768, 1792, 3840, 3840]),
        (16, &[0, 512, 1536, 3584, 3584]),
    ];
    for (bytes, conflicts) in measured {
        for (doublings, &expected) in conflicts.iter().enumerate() {
            let offsets = from_fn(|lane| lane as u32 * (bytes << doublings));
            let (_, half) = cycles(Family::Cdna3, &offsets, u32::MAX, bytes, LdsAccess::Read);
            assert_eq!(64 * 2 * half, expected, "{bytes} bytes, {doublings}");
        }
    }
}

#[test]
fn only_lanes_of_one_phase_conflict() {
    let offsets = from_fn(|lane| 128 * lane as u32);
    let conflicts =
        |family, other: u32, access| cycles(family, &offsets, 1 | 1 << other, 16, access).1;
    for (family, access, partners) in [
        (Family::Rdna3, LdsAccess::Read, [1, 2, 3, 20, 21, 22, 23]),
        (Family::Rdna3, LdsAccess::Write, [1, 2, 3, 4, 5, 6, 7]),
        (Family::Rdna4, LdsAccess::Read, [1, 2, 3, 4, 5, 6, 7]),
    ] {
        let found = (1..32).filter(|&other| conflicts(family, other, access) == 1);
        assert_eq!(Vec::from_iter(found), partners);
    }
}

#[test]
fn one_word_is_shared_unless_by_atomics_and_an_unaligned_lane_takes_each_of_its_banks() {
    let cost =
        |offsets, active, bytes, access| cycles(Family::Rdna3, &offsets, active, bytes, access);
    assert_eq!(cost([64; 32], u32::MAX, 4, LdsAccess::Read), (1, 0));
    assert_eq!(cost([64; 32], u32::MAX, 4, LdsAccess::Atomic), (32, 31));
    // Banks 0 and 1 of one row, and banks 1 and 2 of the next.
    let offsets = from_fn(|lane| 132 * lane as u32);
    assert_eq!(cost(offsets, 3, 8, LdsAccess::Read), (2, 1));
}

#[test]
fn the_scarcest_resource_sets_the_occupancy_in_whole_workgroups() {
    let occupancy = |target: &str, vector_registers, lds_bytes, waves| {
        Hardware::of(target).occupancy(&Resources {
            vector_registers,
            lds_bytes,
            waves,
            wave_size: if target == "gfx90a" { 64 } else { 32 },
            cu_mode: false,
        })
    };
    assert_eq!(occupancy("gfx1100", 40, 0, 8), 16);
    assert_eq!(occupancy("gfx1100", 195, 0, 1), 7);
    assert_eq!(occupancy("gfx1100", 240, 0, 8), 6);
    assert_eq!(occupancy("gfx1100", 241, 0, 8), 4);
    assert_eq!(occupancy("gfx1100", 40, 40960, 8), 6);
    assert_eq!(occupancy("gfx90a", 168, 0, 4), 3);
    assert_eq!(occupancy("gfx90a", 172, 0, 4), 2);
}

#[test]
fn numbers_are_abbreviated_to_four_digits() {
    let values = [0.0, 2.5, 9999.0, 12_345.0, -1_234_567.0, 987.64e9, f64::NAN];
    let expected = ["0", "2.5", "9999", "12.35k", "-1.235M", "987.6G", "-"];
    assert_eq!(values.map(abbreviated), expected);
}
