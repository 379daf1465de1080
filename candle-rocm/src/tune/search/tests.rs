//! The search on a made-up GPU, whose times come from a function and whose clock from those.

use super::*;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rocm_backend::Arch;

const LOADS: &str = "general.reduce_loads";
const IDS: &str = "general.max_searched_ids";
const LONG: Duration = Duration::from_secs(3600);

/// From a workload, `reduce_loads` (by default 4) and `max_searched_ids` (16).
type Cost = fn(usize, usize, usize) -> Result<f64, Flaw>;

struct Fake {
    cost: Cost,
    /// How far each time scatters. With any, some are also far off, and the clock drifts.
    noise: f64,
    rng: StdRng,
    now: Duration,
    timings: usize,
}

impl Bench for Fake {
    type Run = f64;

    fn workloads(&self) -> usize {
        10
    }

    fn check(&mut self, workload: usize, tuning: &Tuning) -> Result<Result<f64, Flaw>> {
        let general = &tuning.general;
        Ok((self.cost)(
            workload,
            general.reduce_loads,
            general.max_searched_ids,
        ))
    }

    fn seconds(&mut self, cost: &f64) -> Result<f64> {
        (self.now, self.timings) = (self.now + Duration::from_millis(10), self.timings + 1);
        let drift = 1. + 8. * self.noise * self.now.as_secs_f64().sin();
        let stall = if self.rng.random_bool(2. * self.noise) {
            3.
        } else {
            1.
        };
        Ok(cost * drift * stall * (1. + self.noise * self.rng.random_range(-1.0..1.0)))
    }

    fn now(&self) -> Duration {
        self.now
    }
}

struct Outcome {
    values: (usize, usize),
    rejected: Vec<String>,
    bench: Fake,
}

fn search_from(
    loads: usize,
    cost: Cost,
    (noise, seed): (f64, u64),
    limits: [Duration; 2],
) -> Outcome {
    let preferred = Tuning::new(&Arch::new("any", 32, 1));
    let (mut tuning, mut rejected) = (preferred.clone(), Vec::new());
    tuning.general.reduce_loads = loads;
    let mut bench = Fake {
        cost,
        noise,
        rng: StdRng::seed_from_u64(seed),
        now: Duration::ZERO,
        timings: 0,
    };
    let mut search = Search {
        bench: &mut bench,
        preferred: &preferred,
        goal: limits[0],
        deadline: limits[1],
        tell: &mut |event| {
            if let Event::Rejected(key, value, _) = event {
                rejected.push(format!("{key} = {value}"));
            }
            Ok(())
        },
    };
    search.run(&[LOADS, IDS], &mut tuning).unwrap();
    let values = (tuning.general.reduce_loads, tuning.general.max_searched_ids);
    Outcome {
        values,
        rejected,
        bench,
    }
}

fn search(cost: Cost) -> Outcome {
    search_from(4, cost, (0., 0), [LONG; 2])
}

fn faster_if(is_faster: bool, factor: f64) -> Result<f64, Flaw> {
    Ok(if is_faster { factor } else { 1. })
}

/// Where most of a candidate's rounds stall, no method could see it.
#[test]
fn a_gain_on_one_workload_of_ten_is_found_through_noise_99_times_in_100() {
    let cost: Cost = |at, loads, _| faster_if(at == 3 && loads == 8, 0.85);
    let is_missed = |&seed: &u64| search_from(4, cost, (0.04, seed), [LONG; 2]).values != (8, 16);
    let missed = Vec::from_iter((0..300).filter(is_missed));
    assert!(missed.len() <= 3, "{missed:?}");
}

#[test]
fn noise_alone_moves_nothing() {
    for seed in 0..100 {
        let found = search_from(4, |_, _, _| Ok(1.), (0.04, seed), [LONG; 2]);
        assert_eq!(found.values, (4, 16), "{seed}");
    }
}

#[test]
fn a_slight_gain_or_one_that_costs_more_elsewhere_keeps_the_default() {
    assert_eq!(
        search(|_, loads, _| faster_if(loads == 8, 0.99)).values,
        (4, 16)
    );
    let mixed: Cost = |at, loads, _| faster_if(loads == 8, if at == 0 { 3. } else { 0.95 });
    assert_eq!(search(mixed).values, (4, 16));
}

#[test]
fn an_earlier_choice_stays_only_while_it_beats_the_default() {
    let from_16 = |cost| search_from(16, cost, (0., 0), [LONG; 2]).values;
    assert_eq!(from_16(|_, _, _| Ok(1.)), (4, 16));
    assert_eq!(from_16(|_, loads, _| faster_if(loads > 4, 0.5)), (16, 16));
    // One beyond the candidates gives way to the nearest.
    let from_32 = search_from(
        32,
        |_, loads, _| faster_if(loads > 4, 0.5),
        (0., 0),
        [LONG; 2],
    );
    assert_eq!(from_32.values, (16, 16));
}

#[test]
fn a_gain_that_another_threshold_hid_is_found_on_a_later_pass() {
    let cost: Cost =
        |_, loads, ids| Ok(faster_if(ids == 64, 0.8)? * faster_if((loads, ids) == (2, 64), 0.8)?);
    assert_eq!(search(cost).values, (2, 64));
}

#[test]
fn a_wrong_candidate_is_reported_and_never_picked() {
    let found = search(|at, loads, _| match loads {
        16 if at == 9 => Err(Flaw::Wrong("no".into())),
        1 => Err(Flaw::LacksMemory),
        _ => Ok(1. / loads as f64),
    });
    assert_eq!(found.values, (8, 16));
    assert_eq!(found.rejected, [1, 16].map(|it| format!("{LOADS} = {it}")));
}

#[test]
fn a_wrong_default_gives_way_even_to_slower_values() {
    let found = search(|at, loads, _| match loads {
        4 if at == 5 => Err(Flaw::Wrong("no".into())),
        4 => Ok(0.1),
        _ => faster_if(loads == 2, 0.5),
    });
    assert_eq!(found.values, (2, 16));
    let hopeless = search(|_, _, _| Err(Flaw::Wrong("no".into())));
    assert_eq!((hopeless.values, hopeless.bench.timings), ((4, 16), 0));
}

#[test]
fn short_time_means_fewer_rounds_and_then_no_choice() {
    let cost: Cost = |_, loads, ids| Ok(1. / (loads * ids) as f64);
    let within = |limits: [u64; 2]| search_from(4, cost, (0., 0), limits.map(Duration::from_secs));
    let (easy, hurried, cut) = (within([3600; 2]), within([1, 3600]), within([1, 4]));
    assert_eq!(
        [easy.values, hurried.values, cut.values],
        [(16, 256), (16, 256), (16, 16)]
    );
    assert!(hurried.bench.timings * 3 <= easy.bench.timings);
    assert!(cut.bench.now < Duration::from_millis(4300));
}
