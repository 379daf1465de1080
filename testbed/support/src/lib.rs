//! Seeded random cases, run on the GPU and judged by the CPU.
//!
//! `CANDLE_ROCM_TEST_SEED` sets the first seed, and `CANDLE_ROCM_TEST_CASES` the number of
//! cases for each variant of each test.

pub mod attention;
pub mod judge;
mod operand;
mod shape;
mod values;
#[cfg(feature = "rocm")]
pub mod weights;

pub use operand::{Operand, View};
pub use values::{integer_range, Values};

use anyhow::{anyhow, Result};
use candle_core::{DType, Device};
use judge::BothRefuse;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use std::fmt::Debug;
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::sync::LazyLock;
use DType::*;

/// The float types that every op takes.
pub const FLOATS: [DType; 4] = [F16, BF16, F32, F64];
pub const ALL_FLOATS: [DType; 5] = [F8E4M3, F16, BF16, F32, F64];
pub const INTEGERS: [DType; 5] = [U8, U32, I16, I32, I64];
pub const DTYPES: [DType; 10] = [U8, U32, I16, I32, I64, F8E4M3, F16, BF16, F32, F64];

const FAILURES_SHOWN: usize = 4;
/// Tries at drawing a case that at least one device takes.
const MOST_DRAWS: usize = 30;

pub fn gpu() -> &'static Device {
    static GPU: LazyLock<Device> = LazyLock::new(own_gpu);
    &GPU
}

/// For tests that change a device's state: its seed, or its pending error.
pub fn own_gpu() -> Device {
    Device::new_rocm(0).unwrap_or_else(|error| panic!("{error}"))
}

pub struct Case {
    pub rng: StdRng,
    /// What was drawn, for the failure's message.
    notes: Vec<String>,
}

impl Case {
    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.random_range(0..choices.len())]
    }

    pub fn between(&mut self, least: usize, most: usize) -> usize {
        self.rng.random_range(least..=most)
    }

    pub fn one_in(&mut self, n: u32) -> bool {
        self.rng.random_ratio(1, n)
    }

    pub fn note(&mut self, note: String) {
        self.notes.push(note);
    }
}

pub fn pairs<A: Copy, B: Copy>(left: &[A], right: &[B]) -> Vec<(A, B)> {
    left.iter()
        .flat_map(|&a| right.iter().map(move |&b| (a, b)))
        .collect()
}

/// Runs `cases` random cases of every variant, so that no op or dtype is left to chance. A case
/// that both devices refuse does not count.
pub fn for_all<V: Copy + Debug>(
    variants: &[V],
    cases: u64,
    check: impl Fn(&mut Case, V) -> Result<()>,
) {
    let first = setting("CANDLE_ROCM_TEST_SEED").unwrap_or(0);
    let cases = setting("CANDLE_ROCM_TEST_CASES").unwrap_or(cases);
    assert!(cases > 0, "CANDLE_ROCM_TEST_CASES must be at least 1");
    let mut failures = Vec::new();
    for seed in (0..cases).map(|case| first.wrapping_add(case)) {
        for (index, &variant) in variants.iter().enumerate() {
            let mut case = Case {
                rng: StdRng::seed_from_u64(seed.rotate_left(16) ^ index as u64),
                notes: Vec::new(),
            };
            let draw = |_| {
                case.notes.clear();
                let outcome = catch_unwind(AssertUnwindSafe(|| check(&mut case, variant)));
                outcome.unwrap_or_else(|_| Err(anyhow!("panicked")))
            };
            let ran = |outcome: &Result<()>| !matches!(outcome, Err(e) if e.is::<BothRefuse>());
            let outcome = (0..MOST_DRAWS).map(draw).find(ran);
            let never = || Err(anyhow!("none of {MOST_DRAWS} draws ran: {BothRefuse}"));
            if let Err(error) = outcome.unwrap_or_else(never) {
                let cause = format!("{error:#}");
                failures.push(format!(
                    "{variant:?}: {}\n  {}\n  \
                     to repeat: CANDLE_ROCM_TEST_SEED={seed} CANDLE_ROCM_TEST_CASES=1",
                    cause.lines().next().unwrap_or_default(),
                    case.notes.join("\n  "),
                ));
            }
        }
    }
    assert!(
        failures.is_empty(),
        "{} of {} cases failed; the first:\n{}",
        failures.len(),
        cases as usize * variants.len(),
        failures[..failures.len().min(FAILURES_SHOWN)].join("\n"),
    );
}

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(
        text.parse()
            .unwrap_or_else(|_| panic!("{name} is not a number: {text:?}")),
    )
}
