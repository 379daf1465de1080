//! Ranks that are threads, and that fail or disagree.

use crate::{alone, assert_error, assert_works, connect, on_each, own, sum};
use candle::rocm_backend::{Communicator, ReduceOp::*};
use candle::{DType, Device, Result, Tensor};
use std::time::Duration;

const SHORT: Duration = Duration::from_secs(2);

fn zeros(rank: &Communicator, count: usize, dtype: DType) -> Tensor {
    Tensor::zeros(count, dtype, rank.device()).unwrap()
}

fn read(result: Result<Tensor>) -> Result<Tensor> {
    result?.to_device(&Device::Cpu)
}

/// The communicator must say so again, and the GPU must still work.
fn assert_broken(rank: &Communicator, says: &str) {
    assert_error(rank.all_reduce(&own(rank), Sum), says);
    let total = own(rank).sum_all().unwrap().to_scalar::<f32>().unwrap();
    assert_eq!(total, 4. * (rank.rank() + 1) as f32);
}

#[test]
fn ranks_that_disagree_all_hear_how() {
    use DType::{BF16, F16, F32};
    type Call = fn(&Communicator, bool) -> Result<Tensor>;
    fn either<T>(is_odd: bool, usual: T, odd: T) -> T {
        [usual, odd].into_iter().nth(is_odd.into()).unwrap()
    }
    let cases: [(Call, &str); 8] = [
        (
            |rank, odd| rank.all_reduce(&zeros(rank, either(odd, 4, 3), F32), Sum),
            "rank 1 has all_reduce(Sum, f32 [3])",
        ),
        (
            |rank, odd| rank.all_reduce(&zeros(rank, either(odd, 4, 900_000), F32), Sum),
            "rank 0 has all_reduce(Sum, f32 [4]), and rank 1 has all_reduce(Sum, f32 [900000])",
        ),
        // RCCL itself would give numbers for these two.
        (
            |rank, odd| rank.all_reduce(&zeros(rank, 4, either(odd, F16, BF16)), Sum),
            "bf16 [4]",
        ),
        (
            |rank, odd| rank.all_reduce(&own(rank), either(odd, Sum, Max)),
            "(Max, ",
        ),
        (|rank, odd| rank.broadcast(&own(rank), odd.into()), "root 1"),
        (
            |rank, odd| match odd {
                true => rank.all_gather(&own(rank), 0),
                false => rank.all_reduce(&own(rank), Sum),
            },
            "rank 1 has all_gather(dim 0, f32 [4])",
        ),
        (
            |rank, odd| rank.all_gather(&zeros(rank, either(odd, 4, 0), F32), 0),
            "f32 [0]",
        ),
        (
            |rank, odd| match odd {
                true => rank.recv(5, F32, 0),
                false => (rank.send(&own(rank), 1))
                    .and_then(|()| rank.device().synchronize())
                    .map(|()| own(rank)),
            },
            "transfer 2 from rank 0 to rank 1: rank 0 has f32 [4], and rank 1 has f32 [5]",
        ),
    ];
    let _alone = alone();
    for (call, says) in cases {
        on_each(&connect(2), |rank| {
            let peer = 1 - rank.rank();
            read(rank.send_recv(&own(rank), peer, peer)).unwrap();
            assert_works(rank);
            assert_error(read(call(rank, rank.rank() == 1)), says);
            assert_broken(rank, "the ranks disagree");
        });
    }
}

#[test]
fn a_rank_that_never_calls_is_named_after_the_timeout() {
    let _alone = alone();
    let ranks = connect(4);
    on_each(&ranks, assert_works);
    on_each(&ranks[..3], |rank| {
        rank.set_timeout(SHORT);
        let chain = (0..5).try_fold(own(rank), |x, _| rank.all_reduce(&x, Sum));
        let says = "rank 3 did not call collective 2 (all_reduce(Sum, f32 [4])) within the timeout";
        assert_error(read(chain), says);
    });
    assert_error(sum(&ranks[3], &own(&ranks[3])), "rank 3 did not call");

    let ranks = connect(2);
    ranks[0].set_timeout(SHORT);
    let says = "rank 1 did not call transfer 1 from rank 1 to rank 0";
    assert_error(ranks[0].recv(4, DType::F32, 1), says);
}

/// The timeout is far longer than the test.
#[test]
fn a_rank_that_leaves_aborts_or_panics_is_missed_at_once() {
    type Ending = fn(Communicator);
    let endings: [(Ending, &str); 3] = [
        (drop, "rank 1 dropped the communicator before collective 1"),
        (|rank| rank.abort("no file"), "rank 1 gave up: no file"),
        (|_rank| panic!("planted"), "rank 1 gave up: its thread"),
    ];
    let _alone = alone();
    for (end, says) in endings {
        let [first, second] = <[_; 2]>::try_from(connect(2)).unwrap();
        let result = first.all_reduce(&own(&first), Sum);
        let _ = std::thread::spawn(move || end(second)).join();
        // A large readback waits inside HIP.
        let large = result.and_then(|it| it.broadcast_as((1 << 17, 4))?.contiguous());
        assert_error(read(large), says);
        assert_broken(&first, says);
    }
}

/// On rank 2 alone, with a fault that the GPU finds, or one that the host does.
fn spoiled(rank: &Communicator, on_gpu: bool) -> Tensor {
    let (is_bad, device) = (rank.rank() == 2, rank.device());
    if on_gpu {
        let ids = Tensor::new(&[0u32, 1, 2, if is_bad { 99 } else { 3 }], device);
        return own(rank).index_select(&ids.unwrap(), 0).unwrap();
    }
    let large = zeros(rank, if is_bad { 1 << 40 } else { 4 }, DType::F32);
    let result = (large.narrow(0, 0, 4).unwrap() + own(rank)).unwrap();
    // So that the large one must be written.
    device.as_rocm_device().unwrap().flush().unwrap();
    result
}

#[test]
fn a_failed_input_fails_what_rests_on_it_on_every_rank_and_nothing_else() {
    let _alone = alone();
    on_each(&connect(4), |rank| {
        for (on_gpu, says) in [(true, "invalid index 99"), (false, "out of GPU memory")] {
            let before = rank.all_reduce(&own(rank), Sum);
            let bad = rank.all_reduce(&spoiled(rank, on_gpu), Sum).unwrap();
            let between = rank.all_reduce(before.as_ref().unwrap(), Sum);
            // Only rank 0 goes on with it, and the others must hear of that too.
            let next = if rank.rank() == 0 { &bad } else { &own(rank) };
            let later = (0..20).try_fold(next.clone(), |x, _| rank.all_reduce(&(x * 0.1)?, Sum));
            let unread = rank.broadcast(&spoiled(rank, on_gpu), 1);

            let message = read(later).unwrap_err().to_string();
            assert!(message.contains(says), "{message}");
            assert!(message.matches("input had failed").count() < 2, "{message}");
            let who = if rank.rank() == 2 { says } else { "rank 2's" };
            assert_error(read(Ok(bad)), who);
            for (result, value) in [(before, 10.), (between, 40.), (unread, 2.)] {
                assert_eq!(result.unwrap().to_vec1::<f32>().unwrap(), [value; 4]);
            }
            assert_works(rank);
        }
    });
}

#[test]
fn a_failure_is_passed_on_by_transfers_and_between_communicators() {
    let _alone = alone();
    let (all, mut pair) = (connect(3), connect(2).into_iter());
    on_each(
        all.iter().map(|rank| (rank, pair.next())),
        |(rank, pair)| {
            let mut x = spoiled(rank, true);
            match rank.rank() {
                1 => x = rank.recv(4, DType::F32, 2).unwrap(),
                2 => rank.send(&x, 1).unwrap(),
                _ => {}
            }
            if let Some(pair) = &pair {
                assert_error(sum(pair, &x), "rank 2's input had failed");
                assert_works(pair);
            }
            assert_works(rank);
        },
    );
}

#[test]
fn bad_arguments_are_refused_and_break_it_only_if_the_other_ranks_go_on() {
    let _alone = alone();
    on_each(&connect(2), |rank| {
        let (x, peer) = (own(rank), 1 - rank.rank());
        let elsewhere = x.to_device(&Device::new_rocm(peer).unwrap()).unwrap();
        assert_error(rank.all_reduce(&elsewhere, Sum), "the tensor is on Rocm");
        assert_error(rank.all_gather(&x, 1), "dimension index 1 out of range");
        let odd = zeros(rank, 3, DType::F32);
        assert_error(rank.reduce_scatter(&odd, 0, Sum), "not a multiple");
        assert_error(rank.broadcast(&x, 2), "no rank 2 among 2");
        assert_error(rank.send(&x, rank.rank()), "its own peer");
        assert_error(rank.recv(4, DType::F32, usize::MAX), "there is no rank");
        assert_works(rank);

        let on_cpu = x.to_device(&Device::Cpu).unwrap();
        match rank.rank() {
            0 => assert_error(sum(rank, &x), "rank 1 has a call that was refused"),
            _ => assert_error(sum(rank, &on_cpu), "the tensor is on Cpu"),
        }
    });
    let gpu = || Device::new_rocm(0).unwrap();
    for (devices, says) in [
        (vec![], "from 1 to 1024 ranks"),
        (vec![gpu(), gpu()], "ranks 0 and 1 are both on GPU 0"),
        (vec![gpu(), Device::Cpu], "expected a rocm device"),
    ] {
        assert_error(Communicator::for_devices(&devices), says);
    }
}

#[test]
fn a_rank_with_no_room_for_its_input_or_its_result_tells_the_other() {
    let _alone = alone();
    on_each(&connect(2), |rank| {
        let whole = zeros(rank, [4, 1 << 40][rank.rank()], DType::F32);
        let says = "rank 1 gave up: all_reduce: out of GPU memory";
        assert_error(sum(rank, &whole.narrow(0, 0, 4).unwrap()), says);
        assert_broken(rank, says);
    });
    on_each(&connect(2), |rank| {
        let huge = zeros(rank, 1, DType::U8).broadcast_as(1 << 40).unwrap();
        let result = match rank.rank() {
            0 => rank.recv(4, DType::F32, 1),
            _ => rank.broadcast(&huge, 0),
        };
        let says = "rank 1 gave up: broadcast: out of GPU memory";
        assert_error(read(result), says);
        assert_broken(rank, says);
    });
}

/// With no limit, HIP would hold it inside a call of RCCL's, and the abort would free what that uses.
#[test]
fn a_rank_that_runs_ahead_of_a_lost_peer_waits_outside_rccl() {
    let _alone = alone();
    let ranks = connect(2);
    on_each(&ranks, assert_works);
    let (rank, x) = (&ranks[0], own(&ranks[0]));
    rank.set_timeout(4 * SHORT);
    let calls = (0..3000).take_while(|_| rank.all_reduce(&x, Sum).is_ok());
    assert_eq!(calls.count(), 64);
    assert_broken(rank, "rank 1 did not call collective 2");
}
