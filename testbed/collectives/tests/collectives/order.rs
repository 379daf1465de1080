//! Collectives keep the stream's order, wait for nothing on the host, and are never left pending.

use crate::{alone, assert_works, connect, on_each, own};
use candle::rocm_backend::ReduceOp::Sum;
use candle::{Result, Tensor};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::Barrier;
use std::thread;
use std::time::Duration;

/// It would wait for ever if a call waited for the other ranks.
#[test]
fn one_thread_can_call_for_each_rank_in_turn() -> Result<()> {
    let _alone = alone();
    let ranks = connect(4);
    let chains = ranks.iter().map(|rank| {
        (0..6).try_fold(own(rank), |x, _| {
            let total = rank.all_reduce(&(x / 4.)?, Sum)?;
            let parts = rank.reduce_scatter(&(total / 4.)?, 0, Sum)?;
            rank.broadcast(&(rank.all_gather(&parts, 0)? + 1.)?, 3)
        })
    });
    for result in chains.collect::<Result<Vec<_>>>()? {
        assert_eq!(result.to_vec1::<f32>()?, [2.5 + 6.; 4]);
    }
    Ok(())
}

#[test]
fn a_rank_that_turns_to_other_work_leaves_nobody_waiting() {
    let _alone = alone();
    let has_read = Barrier::new(2);
    on_each(&connect(2), |rank| {
        // The input is still on the tape, and rests on ids that only the GPU checks.
        let ids = Tensor::new(&[3u32, 0], rank.device()).unwrap();
        let x = own(rank).index_select(&ids, 0).unwrap().sqr().unwrap();
        let once = rank.all_reduce(&x, Sum).unwrap();
        let twice = rank.all_reduce(&(once + x).unwrap(), Sum).unwrap();
        let read = (rank.rank() == 1).then(|| twice.to_vec1::<f32>());
        has_read.wait();
        read.inspect(|read| assert_eq!(read.as_ref().unwrap(), &[15.; 2]));
    });
}

#[test]
fn a_later_write_does_not_reach_a_collective_that_is_still_waiting() -> Result<()> {
    let _alone = alone();
    let ranks = connect(2);
    let x = own(&ranks[0]);
    let first = ranks[0].all_reduce(&x, Sum)?;
    x.zero_set()?;
    drop(x);
    let _in_its_memory = (own(&ranks[0]) * 100.)?;
    ranks[0].device().as_rocm_device()?.flush()?;
    let second = ranks[1].all_reduce(&own(&ranks[1]), Sum)?;
    drop(ranks);
    for result in [first, second] {
        assert_eq!(result.to_vec1::<f32>()?, [3.; 4]);
    }
    Ok(())
}

#[test]
fn thousands_may_go_by_with_no_readback() {
    let _alone = alone();
    on_each(&connect(2), |rank| {
        let step = |x: Tensor, _| (rank.all_reduce(&x, Sum)? + &x)? / 3.;
        let start = Tensor::new(&[3f32], rank.device()).unwrap();
        let end = (0..2500).try_fold(start, step).unwrap();
        assert_eq!(end.to_vec1::<f32>().unwrap(), [3.]);
    });
}

/// Each addition joins two open verdicts into a third, and a GPU keeps only 4,096.
#[test]
fn a_rank_that_runs_far_ahead_waits_for_the_other_and_goes_on() {
    let _alone = alone();
    let (ranks, steps) = (connect(2), AtomicUsize::new(0));
    thread::scope(|scope| {
        let ahead = scope.spawn(|| {
            let rank = &ranks[0];
            let [first, second] = [(); 2].map(|()| rank.all_reduce(&own(rank), Sum).unwrap());
            let mut x = first;
            for _ in 0..5000 {
                x = (x + &second)?;
                rank.device().as_rocm_device()?.flush()?;
                steps.fetch_add(1, Relaxed);
            }
            x.to_vec1::<f32>()
        });
        let progress = || (thread::sleep(Duration::from_secs(1)), steps.load(Relaxed)).1;
        while progress() == 0 || progress() != progress() {}
        let held_at = progress();
        (0..2).for_each(|_| assert_works(&ranks[1]));
        assert_eq!(ahead.join().unwrap().unwrap(), [3. * 5001.; 4]);
        assert_eq!(held_at, 4096 - 2 - 1);
    });
}

/// One of these collectives takes the last of a GPU's 4,096 verdicts, and must not wait for itself.
#[test]
fn one_thread_can_call_for_each_rank_when_the_verdicts_run_out() -> Result<()> {
    let _alone = alone();
    let ranks = connect(2);
    let (x, ids) = (own(&ranks[0]), Tensor::new(&[0u32], ranks[0].device())?);
    ranks[0].device().synchronize()?;
    for _ in 0..4090 {
        let _checked = x.index_select(&ids, 0)?;
        ranks[0].device().as_rocm_device()?.flush()?;
    }
    ranks[0].set_timeout(Duration::from_secs(20));
    let mut results = Vec::new();
    for rank in ranks.iter().cycle().take(2 * 12) {
        results.push(rank.all_reduce(&own(rank), Sum)?);
    }
    for result in results {
        assert_eq!(result.to_vec1::<f32>()?, [3.; 4]);
    }
    Ok(())
}
