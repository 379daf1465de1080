//! Tells a real difference between two tunings' times from noise.

/// A workload's times are not told apart by less than this, however steady they are: where its
/// memory happens to lie can do as much.
const LEAST_DIFFERENCE: f64 = 0.02;
/// What all the workloads' differences must add up to.
const LEAST_GAIN: f64 = 0.03;
/// The standard errors that a difference must exceed: few at a first look, so that no gain is
/// missed, and more at the second, which has more rounds.
const ERRORS: [f64; 2] = [2., 4.];
/// A time this far above its median was held up by something else, and spoils its round.
const STALL: f64 = 1.5;

/// Each workload's time in each round. Two tunings' rounds of one number ran side by side.
pub type Times = Vec<Vec<f64>>;

pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.
}

/// The logarithm of `old / new` on one workload, or 0 where noise could explain it.
fn difference(new: &[f64], old: &[f64], errors: f64) -> f64 {
    let [new_limit, old_limit] = [new, old].map(|times| STALL * median(times));
    let rounds = new
        .iter()
        .zip(old)
        .filter(|&(&new, &old)| new <= new_limit && old <= old_limit);
    // Ratios within a round cancel the drift of the GPU's clock.
    let ratios = Vec::from_iter(rounds.map(|(new, old)| (old / new).ln()));
    if ratios.len() < 3 {
        return 0.;
    }
    let middle = median(&ratios);
    let spread = median(&Vec::from_iter(ratios.iter().map(|it| (it - middle).abs())));
    // The standard error of a median, from the median absolute deviation.
    let error = 1.86 * spread / (ratios.len() as f64).sqrt();
    match middle.abs() > LEAST_DIFFERENCE.max(errors * error) {
        true => middle,
        false => 0.,
    }
}

/// A sum and not a mean, since a threshold moves only the few workloads that lie near it.
pub fn gain(new: &Times, old: &Times) -> f64 {
    (new.iter()
        .zip(old)
        .map(|(new, old)| difference(new, old, ERRORS[0])))
    .sum()
}

pub fn is_clearly_faster(new: &Times, old: &Times) -> bool {
    gain(new, old) > LEAST_GAIN
}

/// For two separate comparisons of `[new, old]`. A workload's gain counts only as far as both show
/// it, since noise seldom favours the same one twice. The second decides what is a loss.
pub fn wins_twice(comparisons: [[&Times; 2]; 2]) -> bool {
    let confirmed = |at: usize| {
        let [first, second] = [0, 1].map(|look| {
            let [new, old] = comparisons[look];
            difference(&new[at], &old[at], ERRORS[look])
        });
        second.min(first.max(0.))
    };
    (0..comparisons[0][0].len()).map(confirmed).sum::<f64>() > LEAST_GAIN
}
