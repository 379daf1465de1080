//! What a pattern should give, element by element, from the CPU in f64.
//!
//! How far a right result may be off differs from element to element: a sum whose terms cancel
//! keeps their rounding errors. So the pattern is played again and again, with every input and
//! intermediate moved up or down by one rounding, and each element is allowed a few times its own
//! spread. A GPU has no part in either the value or the bound.

use anyhow::{ensure, Result};
use candle_core::DType;
use test_support::judge::{epsilon, underflow};

const SHAKEN_PLAYS: u64 = 16;
const SPREADS: f64 = 4.;

/// The tensors that a play shows.
pub type Seen = Vec<Vec<f64>>;

pub struct Reference {
    exact: Seen,
    spread: Seen,
}

impl Reference {
    /// `play` takes the seed of the shaking, or `None` for the exact result.
    pub fn of(mut play: impl FnMut(Option<u64>) -> Result<Seen>) -> Result<Self> {
        let exact = play(None)?;
        let mut spread: Seen = exact.iter().map(|all| vec![0.; all.len()]).collect();
        for seed in 0..SHAKEN_PLAYS {
            let shaken = play(Some(seed))?.concat();
            let errors = (shaken.iter().zip(exact.iter().flatten())).map(|(a, b)| a - b);
            for (spread, error) in spread.iter_mut().flatten().zip(errors) {
                *spread = spread.hypot(error / (SHAKEN_PLAYS as f64).sqrt());
            }
        }
        Ok(Self { exact, spread })
    }

    pub fn judge(&self, seen: &Seen, dtype: DType) -> Result<()> {
        let sizes = |seen: &Seen| Vec::from_iter(seen.iter().map(Vec::len));
        ensure!(sizes(seen) == sizes(&self.exact), "the sizes differ");
        for (tensor, got) in seen.iter().enumerate() {
            for (at, &got) in got.iter().enumerate() {
                let (want, spread) = (self.exact[tensor][at], self.spread[tensor][at]);
                let bound = SPREADS * spread + epsilon(dtype) * want.abs() + underflow(dtype);
                let is_right = match want.is_finite() {
                    true => (got - want).abs() <= bound,
                    false => got == want || got.is_nan() && want.is_nan(),
                };
                ensure!(
                    is_right,
                    "element {at} of tensor {tensor} is {got}, and {want} ± {bound:.1e} in f64"
                );
            }
        }
        Ok(())
    }
}

#[test]
fn a_small_element_is_not_judged_by_a_large_one() -> Result<()> {
    let play = |seed: Option<u64>| {
        let factor = seed.map_or(1., |seed| [0.996, 1.004][seed as usize % 2]);
        Ok(vec![vec![100. * factor, factor]])
    };
    let reference = Reference::of(play)?;
    reference.judge(&vec![vec![101., 1.01]], DType::BF16)?;
    for wrong in [1.05, f64::NAN] {
        assert!(reference
            .judge(&vec![vec![100., wrong]], DType::BF16)
            .is_err());
    }
    Ok(())
}
