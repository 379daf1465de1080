use super::{PlanCache, MAX_OPS, PLAN_OVERHEAD};
use crate::arch::Target;
use crate::fusion::tests::session::Session;
use crate::ir::{Binary, Unary};
use std::sync::Arc;

/// How many plans had to be compiled.
fn look_up(cache: &mut PlanCache, session: &Session, target: &Arc<Target>) -> usize {
    let stretches = session.stretches.iter();
    stretches
        .filter(|(stretch, _)| cache.get(stretch, target).1)
        .count()
}

fn target() -> Arc<Target> {
    Arc::new(Target::samples().remove(0))
}

#[test]
fn a_growing_kv_cache_soon_needs_no_new_plan() {
    let (mut cache, target) = (PlanCache::default(), target());
    let mut compiled_for = |positions: std::ops::Range<usize>| -> usize {
        (positions.map(|at| look_up(&mut cache, &Session::decoded_token(1, at), &target))).sum()
    };
    assert!(compiled_for(1..64) <= 32);
    assert_eq!(compiled_for(64..300), 0);
}

#[test]
fn scalars_that_change_at_every_step_need_no_new_plan() {
    let (mut cache, target) = (PlanCache::default(), target());
    let step = |step: i32| {
        let mut session = Session::default();
        let moment = session.input(&[40]);
        let corrected = session.unary(Unary::Affine, [1. / (1. - 0.9f32.powi(step)), 0.], &moment);
        session.binary(Binary::Sub, &moment, &corrected);
        session.release(&[&corrected]);
        session.flush();
        look_up(&mut cache, &session, &target)
    };
    assert_eq!((1..100).map(step).sum::<usize>(), 1);
}

#[test]
fn the_cache_levels_off_under_a_hundred_thousand_shapes_and_keeps_what_is_used() {
    let (mut cache, target) = (PlanCache::default(), target());
    let (favourite, mut most) = (Session::decoded_token(1, 9), 0);
    look_up(&mut cache, &favourite, &target);
    for shape in 0..100_000usize {
        // Sizes are no part of a key, so the ranks differ too, and so do the places of the ones.
        let mut session = Session::default();
        let digits =
            std::iter::successors(Some(shape), |rest| Some(rest / 3).filter(|&rest| rest > 0));
        let x = session.input(&Vec::from_iter(digits.map(|rest| rest % 3 + 1)));
        let y = session.input(&vec![1; shape % 23]);
        let z = session.input(&vec![1; shape % 19]);
        for input in [x, y, z] {
            session.unary(Unary::Sin, [0.; 2], &input);
        }
        session.flush();
        look_up(&mut cache, &session, &target);
        if shape % 100 == 0 {
            assert_eq!(look_up(&mut cache, &favourite, &target), 0);
            most = most.max(cache.len());
        }
    }
    let bound = MAX_OPS / (3 + PLAN_OVERHEAD) + 1;
    assert!((bound / 2..=bound).contains(&most), "{most} plans");
    assert!(cache.plans.len() <= bound);
}

#[test]
fn devices_with_other_tunings_do_not_share_plans() {
    let (mut cache, session) = (PlanCache::default(), Session::decoded_token(1, 9));
    let [first, second] = [target(), target()];
    let compiled =
        [&first, &second, &first].map(|target| look_up(&mut cache, &session, target) > 0);
    assert_eq!(compiled, [true, true, false]);
}
