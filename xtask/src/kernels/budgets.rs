//! What the main loops of matmul and attention kernels may not exceed.
//!
//! The figures are those of the testbed's default compiler. Tighten a row when a kernel improves:
//! `cargo xtask kernels --budgets` prints the rows that just hold.

use super::code_object::Kernel;
use super::rules::occupancy;
use super::trips::Trip;
use std::collections::HashMap;

/// The most drains a trip, the fewest waves a SIMD, and the most AGPR copies a trip.
#[derive(Clone, Copy)]
struct Budget(usize, u32, usize);

/// How the kernels' names start, how they may end, and a budget for each of `TARGETS`.
type Row = (
    &'static str,
    &'static [&'static str],
    [Budget; TARGETS.len()],
);

const TARGETS: [&str; 4] = ["gfx1100", "gfx1201", "gfx90a", "gfx942"];
const ANY: &[&str] = &[""];
const HALVES: &[&str] = &["_f16", "_bf16"];
const WIDER: &[&str] = &["_f32", "_f64"];

/// Every row that matches a kernel applies, so a longer name can hold some kernels to more.
#[rustfmt::skip]
const ROWS: &[Row] = &[
    ("attn_backward_kv_",     HALVES, [Budget(2,  4,   0), Budget(2,  4,   0), Budget(2,  1, 456), Budget(2,  1, 456)]),
    ("attn_backward_kv_",     WIDER,  [Budget(8,  6,   0), Budget(4,  6,   0), Budget(2,  1, 436), Budget(2,  1, 436)]),
    ("attn_backward_q_",      HALVES, [Budget(0,  4,   0), Budget(0,  4,   0), Budget(0,  1,  40), Budget(0,  1,  40)]),
    ("attn_backward_q_",      WIDER,  [Budget(1,  6,   0), Budget(1,  6,   0), Budget(0,  1,  52), Budget(0,  1,  52)]),
    ("attn_decode_",          ANY,    [Budget(0,  6,   0), Budget(0,  6,   0), Budget(0,  1,   0), Budget(0,  1,   0)]),
    ("attn_masked_",          HALVES, [Budget(1,  4,   0), Budget(1,  4,   0), Budget(1,  3,   0), Budget(1,  3,   0)]),
    ("attn_masked_",          WIDER,  [Budget(1,  6,   0), Budget(1,  6,   0), Budget(1,  2,   0), Budget(1,  2,   0)]),
    ("attn_prefill_",         HALVES, [Budget(0,  4,   0), Budget(0,  4,   0), Budget(0,  1,  36), Budget(0,  1,  36)]),
    ("attn_prefill_",         WIDER,  [Budget(2,  4,   0), Budget(1,  4,   0), Budget(0,  1,  36), Budget(0,  1,  36)]),
    ("attn_prefill_head128_", HALVES, [Budget(0,  6,   0), Budget(0,  6,   0), Budget(0,  3,   0), Budget(0,  3,   0)]),
    ("attn_split_kv_",        HALVES, [Budget(0,  6,   0), Budget(0,  6,   0), Budget(0,  1,  38), Budget(0,  1,  38)]),
    ("attn_split_kv_",        WIDER,  [Budget(1,  6,   0), Budget(1,  6,   0), Budget(0,  1,  40), Budget(0,  1,  40)]),
    ("conv_backward_maps",    ANY,    [Budget(0,  6,   0), Budget(0,  8,   0), Budget(0,  2,   0), Budget(0,  2,   0)]),
    ("conv_gather_",          HALVES, [Budget(1,  4,   0), Budget(1,  4,   0), Budget(0,  2,   0), Budget(0,  2,   0)]),
    ("conv_gather_",          WIDER,  [Budget(0,  4,   0), Budget(0,  4,   0), Budget(0,  2,   0), Budget(0,  2,   0)]),
    ("conv_halo_",            HALVES, [Budget(0,  4,   0), Budget(0,  4,   0), Budget(0,  2,   0), Budget(0,  2,   0)]),
    ("conv_halo_",            WIDER,  [Budget(0,  6,   0), Budget(0,  6,   0), Budget(0,  2,   0), Budget(0,  2,   0)]),
    ("conv_pointwise_",       ANY,    [Budget(0,  4,   0), Budget(0,  4,   0), Budget(0,  2,   0), Budget(0,  2,   0)]),
    ("experts_gemv_",         ANY,    [Budget(0, 16,   0), Budget(0, 16,   0), Budget(0,  8,   0), Budget(0,  8,   0)]),
    ("experts_short_",        ANY,    [Budget(0, 12,   0), Budget(0, 12,   0), Budget(0,  3,   0), Budget(0,  3,   0)]),
    ("experts_tall_",         ANY,    [Budget(0,  8,   0), Budget(0,  8,   0), Budget(0,  3,   0), Budget(0,  3,   0)]),
    ("experts_unaligned_",    ANY,    [Budget(0, 12,   0), Budget(0, 12,   0), Budget(0,  3,   0), Budget(0,  3,   0)]),
    ("gemm_64x64_n",          HALVES, [Budget(0, 16,   0), Budget(0, 16,   0), Budget(0,  4,   0), Budget(0,  4,   0)]),
    ("gemm_64x64_strided_",   HALVES, [Budget(0, 12,   0), Budget(0, 12,   0), Budget(0,  4,   0), Budget(0,  4,   0)]),
    ("gemm_64x64_t",          HALVES, [Budget(1, 16,   0), Budget(1, 16,   0), Budget(0,  4,   0), Budget(0,  4,   0)]),
    ("gemm_64x64_",           WIDER,  [Budget(0, 12,   0), Budget(0, 12,   0), Budget(0,  4,   0), Budget(0,  4,   0)]),
    ("gemm_128x128_n",        HALVES, [Budget(0,  8,   0), Budget(0,  8,   0), Budget(0,  3,   0), Budget(0,  3,   0)]),
    ("gemm_128x128_strided_", HALVES, [Budget(0,  6,   0), Budget(0,  6,   0), Budget(0,  3,   0), Budget(0,  3,   0)]),
    ("gemm_128x128_t",        HALVES, [Budget(0,  8,   0), Budget(0,  8,   0), Budget(0,  3,   0), Budget(0,  3,   0)]),
    ("gemm_128x128_",         WIDER,  [Budget(0,  6,   0), Budget(0,  6,   0), Budget(0,  2,   0), Budget(0,  2,   0)]),
    ("gemm_128x256_",         ANY,    [Budget(0,  4,   0), Budget(0,  4,   0), Budget(0,  2,   0), Budget(0,  2,   0)]),
    ("gemm_small_",           ANY,    [Budget(1,  6,   0), Budget(1,  6,   0), Budget(3,  3,   0), Budget(3,  3,   0)]),
    ("gemv_axpy_",            ANY,    [Budget(0, 12,   0), Budget(0, 12,   0), Budget(2,  4,   0), Budget(1,  5,   0)]),
    ("gemv_dot_",             ANY,    [Budget(0,  8,   0), Budget(1,  8,   0), Budget(0,  3,   0), Budget(0,  3,   0)]),
    ("gemv_experts_",         ANY,    [Budget(1,  8,   0), Budget(1,  8,   0), Budget(1,  3,   0), Budget(1,  3,   0)]),
    ("gemv_fused_",           ANY,    [Budget(1,  8,   0), Budget(1,  8,   0), Budget(1,  3,   0), Budget(1,  3,   0)]),
    ("gemv_rows_",            ANY,    [Budget(2, 10,   0), Budget(2, 10,   0), Budget(2,  3,   0), Budget(2,  3,   0)]),
    ("qgemm_32x128_",         ANY,    [Budget(0, 12,   0), Budget(0, 12,   0), Budget(0,  3,   0), Budget(0,  3,   0)]),
    ("qgemm_64x128_",         ANY,    [Budget(0,  8,   0), Budget(0, 10,   0), Budget(3,  2,   0), Budget(3,  2,   0)]),
    ("qgemm_64x128_q4",       ANY,    [Budget(0, 10,   0), Budget(0, 10,   0), Budget(0,  2,   0), Budget(0,  2,   0)]),
    ("qgemm_64x128_q8",       ANY,    [Budget(0, 10,   0), Budget(0, 10,   0), Budget(0,  2,   0), Budget(0,  2,   0)]),
    ("qgemm_128x128_",        ANY,    [Budget(0,  8,   0), Budget(0,  8,   0), Budget(0,  2,   0), Budget(0,  2,   0)]),
    ("qgemm_128x128_q4",      ANY,    [Budget(0,  8,   0), Budget(0,  8,   0), Budget(0,  3,   0), Budget(0,  3,   0)]),
    ("qgemm_128x128_q8",      ANY,    [Budget(0,  8,   0), Budget(0,  8,   0), Budget(0,  3,   0), Budget(0,  3,   0)]),
    ("qgemm_128x256_",        ANY,    [Budget(1,  4,   0), Budget(1,  4,   0), Budget(1,  2,   0), Budget(1,  2,   0)]),
    ("qgemm_int8_",           ANY,    [Budget(0,  6,   0), Budget(0,  6,   0), Budget(0,  2,   0), Budget(0,  2,   0)]),
    ("qgemm_small_",          ANY,    [Budget(0,  6,   0), Budget(0,  6,   0), Budget(1,  3,   0), Budget(1,  2,   0)]),
    ("qgemv_experts_",        ANY,    [Budget(1, 10,   0), Budget(1, 10,   0), Budget(1,  3,   0), Budget(1,  3,   0)]),
    ("qgemv_fused_",          ANY,    [Budget(1, 10,   0), Budget(1, 10,   0), Budget(1,  3,   0), Budget(1,  3,   0)]),
    ("qgemv_iq4_",            ANY,    [Budget(0, 16,   0), Budget(0, 16,   0), Budget(0,  4,   0), Budget(0,  4,   0)]),
    ("qgemv_mxfp4_",          ANY,    [Budget(0, 16,   0), Budget(0, 16,   0), Budget(0,  4,   0), Budget(0,  4,   0)]),
    ("qgemv_q",               ANY,    [Budget(0, 12,   0), Budget(1, 12,   0), Budget(1,  4,   0), Budget(2,  4,   0)]),
    ("qgemv_rows_",           ANY,    [Budget(2,  6,   0), Budget(2,  6,   0), Budget(2,  2,   0), Budget(2,  2,   0)]),
];

fn covers((start, endings, _): &Row, kernel: &str) -> bool {
    kernel.starts_with(start) && endings.iter().any(|ending| kernel.ends_with(ending))
}

/// The kernels whose loops are looked at.
pub fn is_matmul_or_attention(kernel: &str) -> bool {
    let starts = [
        "attn_",
        "conv_backward_maps",
        "conv_gather_",
        "conv_halo_",
        "conv_pointwise_",
        "experts_",
        "gemm_",
        "gemv_",
        "qgemm_",
        "qgemv_",
    ];
    let helpers = ["attn_combine_", "attn_scan_mask_", "experts_starts"];
    let among = |starts: &[&str]| starts.iter().any(|start| kernel.starts_with(start));
    among(&starts) && !among(&helpers)
}

pub fn problems(target: &str, kernel: &Kernel, trips: &[Trip]) -> Vec<String> {
    let Some(column) = TARGETS.iter().position(|name| *name == target) else {
        return Vec::new();
    };
    let rows = ROWS.iter().filter(|row| covers(row, &kernel.name));
    rows.flat_map(|row| row.2[column].problems(target, kernel, trips))
        .collect()
}

/// The tightest budget that each row's kernels meet, for each target that has been seen.
#[derive(Default)]
pub struct Tightest(HashMap<(usize, usize), Budget>);

impl Tightest {
    pub fn add(&mut self, target: &str, kernel: &Kernel, trips: &[Trip]) {
        let Some(column) = TARGETS.iter().position(|name| *name == target) else {
            return;
        };
        for row in (0..ROWS.len()).filter(|&row| covers(&ROWS[row], &kernel.name)) {
            let Budget(drains, waves, copies) =
                self.0
                    .entry((row, column))
                    .or_insert(Budget(0, u32::MAX, 0));
            *waves = occupancy(target, kernel).min(*waves);
            for trip in trips {
                *drains = trip.drains.len().max(*drains);
                *copies = trip.agpr_copies.max(*copies);
            }
        }
    }

    /// The rows of `ROWS` as source text. Other targets keep their budgets.
    pub fn rows(&self) -> String {
        let line = |(row, (start, endings, budgets)): (usize, &Row)| {
            let cells = budgets.iter().enumerate().map(|(column, old)| {
                let Budget(drains, waves, copies) = self.0.get(&(row, column)).unwrap_or(old);
                format!("Budget({drains}, {waves:2}, {copies:3})")
            });
            let endings = match *endings {
                HALVES => "HALVES,",
                WIDER => "WIDER,",
                _ => "ANY,",
            };
            let (start, cells) = (format!("{start:?},"), Vec::from_iter(cells).join(", "));
            format!("    ({start:<24} {endings:<7} [{cells}]),\n")
        };
        ROWS.iter().enumerate().map(line).collect()
    }
}

impl Budget {
    fn problems(self, target: &str, kernel: &Kernel, trips: &[Trip]) -> Vec<String> {
        let Budget(most_drains, least_waves, most_copies) = self;
        let mut problems = Vec::new();
        let waves = occupancy(target, kernel);
        if waves < least_waves {
            problems.push(format!(
                "fits {waves} waves a SIMD, and must fit {least_waves}"
            ));
        }
        if trips.is_empty() {
            problems.push("has no loop that loads and multiplies".into());
        }
        for trip in trips {
            let mut at_most = |most, found, what: String| {
                if found > most {
                    let address = trip.address;
                    problems.push(format!(
                        "has a loop at {address:#x} with {found} {what}, and may have {most}"
                    ));
                }
            };
            let waits = Vec::from_iter(trip.drains.iter().map(|wait| format!("{wait:#x}")));
            let drains = format!("drains a trip (at {})", waits.join(", "));
            at_most(most_drains, waits.len(), drains);
            at_most(most_copies, trip.agpr_copies, "AGPR copies a trip".into());
        }
        problems
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_has_kernels_and_every_matmul_or_attention_kernel_has_a_row() {
        let families = kernel_table::table::FAMILIES.iter();
        let instances = families.flat_map(|family| family.instances());
        let mut names = Vec::from_iter(instances.map(|instance| instance.name()));
        names.retain(|name| is_matmul_or_attention(name));
        for row in ROWS {
            assert!(names.iter().any(|name| covers(row, name)), "{}", row.0);
        }
        for name in names {
            assert!(ROWS.iter().any(|row| covers(row, &name)), "{name}");
        }
    }

    #[test]
    fn the_tightest_rows_are_this_files_text_with_the_worst_figures_seen() {
        let mut tightest = Tightest::default();
        assert!(include_str!("budgets.rs").contains(&tightest.rows()));
        for (vector_registers, drains, agpr_copies) in [(256, 9, 1), (64, 2, 777)] {
            let kernel = Kernel {
                name: "qgemv_fused_q4_0_u8".into(),
                vector_registers,
                max_threads: 256,
                wave_size: 64,
                ..Kernel::default()
            };
            let trip = Trip {
                drains: vec![0; drains],
                agpr_copies,
                ..Trip::default()
            };
            tightest.add("gfx942", &kernel, &[trip]);
        }
        let rows = tightest.rows();
        let changed = rows
            .lines()
            .filter(|row| row.ends_with("Budget(9,  2, 777)]),"));
        assert_eq!(
            Vec::from_iter(changed.map(|row| row.contains("qgemv_fused_"))),
            [true]
        );
    }

    #[test]
    fn each_figure_may_reach_its_budget_but_not_pass_it() {
        let kernel = Kernel {
            vector_registers: 168,
            max_threads: 256,
            wave_size: 64,
            ..Kernel::default()
        };
        let trips = [Trip {
            address: 0x100,
            drains: vec![0x110],
            agpr_copies: 8,
            ..Trip::default()
        }];
        let problems = |row: Budget, trips| row.problems("gfx90a", &kernel, trips);
        assert_eq!(problems(Budget(1, 3, 8), &trips), [""; 0]);
        assert_eq!(
            problems(Budget(0, 4, 0), &trips),
            [
                "fits 3 waves a SIMD, and must fit 4",
                "has a loop at 0x100 with 1 drains a trip (at 0x110), and may have 0",
                "has a loop at 0x100 with 8 AGPR copies a trip, and may have 0"
            ]
        );
        assert_eq!(
            problems(Budget(1, 3, 8), &[]),
            ["has no loop that loads and multiplies"]
        );
    }
}
