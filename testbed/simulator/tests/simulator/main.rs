//! Tests the simulator from outside, through HIP: `cargo xtask sim -- cargo test -p rocm-simulator`.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod checks;
mod child;
mod cost;
mod gemm;
mod hip;
mod hipblaslt;
mod host_against_device;
mod lanes;
mod matrix;
mod rocblas;
mod setups;

/// SplitMix64, so that every run has the same inputs.
struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    /// From -3 to 3: sums of their products are exact, so results can be compared for equality.
    fn small_integers(&mut self, count: usize) -> Vec<f64> {
        (0..count).map(|_| (self.next() % 7) as f64 - 3.0).collect()
    }
}
