//! Chooses thresholds one at a time, by their times on a few workloads. It knows nothing of GPUs.

use super::noise::{gain, is_clearly_faster, wins_twice, Times};
use anyhow::Result;
use rocm_backend::{Tunable, TunedValue, Tuning};
use std::time::Duration;

/// The rounds of a comparison, and of the one that confirms its winner.
const ROUNDS: [usize; 2] = [13, 31];
/// What is left of them when time is short.
const MIN_ROUNDS: usize = 5;
/// One threshold's best value can depend on another's.
const MAX_PASSES: usize = 3;

/// Why a tuning cannot be used for a workload.
#[derive(Clone, Debug, PartialEq)]
pub enum Flaw {
    Wrong(String),
    LacksMemory,
}

/// A set of workloads. Its errors end the search.
pub trait Bench {
    /// A workload under a tuning, whose result was right.
    type Run;
    fn workloads(&self) -> usize;
    fn check(&mut self, workload: usize, tuning: &Tuning) -> Result<Result<Self::Run, Flaw>>;
    fn seconds(&mut self, run: &Self::Run) -> Result<f64>;
    /// Since the command began.
    fn now(&self) -> Duration;
}

#[derive(Debug, PartialEq)]
pub enum Event<'a> {
    Rejected(&'a str, &'a TunedValue, &'a Flaw),
    /// The key, its former value, and its value from now on.
    Chosen(&'a str, &'a TunedValue, &'a TunedValue),
}

pub struct Search<'a, B> {
    pub bench: &'a mut B,
    /// A value of these stays unless another is clearly faster.
    pub preferred: &'a Tuning,
    /// When it should be done, so that other searches have their share.
    pub goal: Duration,
    /// When it stops, whatever is left.
    pub deadline: Duration,
    pub tell: &'a mut dyn FnMut(Event) -> Result<()>,
}

/// Times the tunings in turn, round after round, so that each meets the same disturbances.
pub fn interleave<B: Bench>(
    bench: &mut B,
    workload: usize,
    tunings: &[Tuning],
    (rounds, goal): (usize, Duration),
) -> Result<Vec<Result<Vec<f64>, Flaw>>> {
    let mut runs = Vec::new();
    for tuning in tunings {
        runs.push(bench.check(workload, tuning)?.map(|run| (run, Vec::new())));
    }
    for round in 0..rounds {
        if round >= MIN_ROUNDS && bench.now() >= goal {
            break;
        }
        // There and back, so that a drifting clock favours none.
        let count = runs.len();
        for turn in 0..count {
            let at = if round % 2 == 0 {
                turn
            } else {
                count - 1 - turn
            };
            if let Ok((run, times)) = &mut runs[(round / 2 + at) % count] {
                times.push(bench.seconds(run)?);
            }
        }
    }
    Ok(Vec::from_iter(runs.into_iter().map(|run| Ok(run?.1))))
}

impl<B: Bench> Search<'_, B> {
    /// It goes round the keys until each has been tried with the others as they now are.
    pub fn run(&mut self, keys: &[&str], tuning: &mut Tuning) -> Result<()> {
        let mut settled = 0;
        for (turn, key) in keys
            .iter()
            .cycle()
            .take(MAX_PASSES * keys.len())
            .enumerate()
        {
            let now = self.bench.now();
            if settled == keys.len() || (turn >= keys.len() && now >= self.goal) {
                break;
            }
            // The rest of this pass, and about as much again to confirm and to go round.
            let parts = 2 * (keys.len() - turn % keys.len()) as u32;
            let allowance = self.goal.saturating_sub(now) / parts;
            let former = tunable(tuning, key);
            let Some(value) = self.choose(tuning, &former, allowance)? else {
                continue;
            };
            (self.tell)(Event::Chosen(key, &former.value, &value))?;
            settled = if value == former.value {
                settled + 1
            } else {
                1
            };
            *tuning = with(tuning, key, &value)?;
        }
        Ok(())
    }

    /// `None` if time ran out, or no value gives right results.
    fn choose(
        &mut self,
        tuning: &Tuning,
        own: &Tunable,
        allowance: Duration,
    ) -> Result<Option<TunedValue>> {
        let favourites = [tunable(self.preferred, own.key).value, own.value.clone()];
        let favourites = favourites.map(|value| within_candidates(value, own));
        let mut values = Vec::new();
        for value in favourites.iter().chain(&own.candidates) {
            if !values.contains(value) {
                values.push(value.clone());
            }
        }
        let sound = self.measure(tuning, own.key, values, (ROUNDS[0], allowance))?;
        let Some((first, base)) = sound.first() else {
            return Ok(None);
        };
        let by_gain = |a: &&Times, b: &&Times| gain(a, base).total_cmp(&gain(b, base));
        let fastest = sound.iter().map(|(_, times)| times).max_by(by_gain);
        // The favourites come first, so they take the ties.
        let (contender, times) = (sound.iter())
            .filter(|(value, times)| value == first || is_clearly_faster(times, base))
            .find(|(_, times)| !is_clearly_faster(fastest.unwrap_or(base), times))
            .unwrap_or(&sound[0]);
        if contender == first {
            return Ok(Some(first.clone()));
        }
        // The best of several times is likely to have been lucky, so it must win afresh.
        let pair = vec![first.clone(), contender.clone()];
        Ok(
            match &self.measure(tuning, own.key, pair, (ROUNDS[1], allowance))?[..] {
                [(_, old), (value, new)] if wins_twice([[times, base], [new, old]]) => {
                    Some(value.clone())
                }
                sound => sound.first().map(|(value, _)| value.clone()),
            },
        )
    }

    /// Those of the values that are right on every workload, in order. None, if time ran out.
    fn measure(
        &mut self,
        tuning: &Tuning,
        key: &str,
        values: Vec<TunedValue>,
        (rounds, allowance): (usize, Duration),
    ) -> Result<Vec<(TunedValue, Times)>> {
        let mut sound = Vec::from_iter(values.into_iter().map(|value| (value, Times::new())));
        let (start, workloads) = (self.bench.now(), self.bench.workloads());
        for workload in 0..workloads {
            if self.bench.now() >= self.deadline {
                return Ok(Vec::new());
            }
            let tunings = sound.iter().map(|(value, _)| with(tuning, key, value));
            let tunings = tunings.collect::<Result<Vec<_>>>()?;
            let goal = start + allowance * (workload as u32 + 1) / workloads as u32;
            let outcomes = interleave(self.bench, workload, &tunings, (rounds, goal))?;
            for ((value, mut times), outcome) in
                std::mem::take(&mut sound).into_iter().zip(outcomes)
            {
                match outcome {
                    Ok(seconds) => {
                        times.push(seconds);
                        sound.push((value, times));
                    }
                    Err(flaw) => (self.tell)(Event::Rejected(key, &value, &flaw))?,
                }
            }
        }
        Ok(sound)
    }
}

/// The workloads span only the candidates, so they could not show the harm of a value beyond those.
pub fn within_candidates(value: TunedValue, tunable: &Tunable) -> TunedValue {
    let numbers = || tunable.candidates.iter().filter_map(TunedValue::as_integer);
    match (value.as_integer(), numbers().min(), numbers().max()) {
        (Some(number), Some(least), Some(most)) => number.clamp(least, most).into(),
        _ => value,
    }
}

fn tunable(tuning: &Tuning, key: &str) -> Tunable {
    let found = tuning.tunables().into_iter().find(|it| it.key == key);
    found.expect("the keys are taken from a tuning's own list")
}

fn with(tuning: &Tuning, key: &str, value: &TunedValue) -> Result<Tuning> {
    let mut changed = tuning.clone();
    changed.set(key, value).map_err(anyhow::Error::msg)?;
    Ok(changed)
}

#[cfg(test)]
mod tests;
