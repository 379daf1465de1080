//! Ranks that are processes of one machine.

use crate::launch::{join, on_loopback, own_rank, Process};
use crate::{alone, assert_error, assert_works, own};
use candle::rocm_backend::{Communicator, ReduceOp::Sum};
use candle::{DType, Device, Result, Tensor};
use std::time::Duration;
use std::{fs, thread};

/// Each kind, with a short message and a long one.
pub fn assert_all_collectives_work(rank: &Communicator) -> Result<()> {
    let (own, count) = (rank.rank(), rank.world_size());
    let (next, last) = ((own + 1) % count, (own + count - 1) % count);
    for width in [3, 100_003] {
        let of = |rank: usize| {
            let values = Tensor::arange(0, (count * width) as i64, &Device::Cpu)?;
            (values * (rank + 1) as f64)?.reshape((count, width))
        };
        let all = (0..count).map(of).collect::<Result<Vec<_>>>()?;
        let total = Tensor::stack(&all, 0)?.sum(0)?;
        let x = all[own].to_device(rank.device())?;
        for (found, expected) in [
            (rank.reduce_scatter(&x, 0, Sum)?, total.narrow(0, own, 1)?),
            (rank.all_reduce(&x, Sum)?, total),
            (rank.all_gather(&x, 1)?, Tensor::cat(&all, 1)?),
            (rank.broadcast(&x, 1)?, all[1].clone()),
            (rank.send_recv(&x, next, last)?, all[last].clone()),
        ] {
            assert!(found.to_vec2::<i64>()? == expected.to_vec2::<i64>()?);
        }
    }
    Ok(())
}

/// Every result must be right, until one is an error. That is returned.
pub fn sum_until_it_fails(rank: &Communicator) -> Result<()> {
    let x = Tensor::ones(50_000, DType::F32, rank.device())?;
    loop {
        let result = (0..4).try_fold(x.clone(), |x, _| rank.all_reduce(&x, Sum))?;
        let right = (rank.world_size() as f32).powi(4);
        assert!(result.to_vec1::<f32>()?.iter().all(|&it| it == right));
    }
}

#[test]
fn two_processes_do_every_collective() {
    if own_rank().is_some() {
        assert_all_collectives_work(&join()).unwrap();
        // A second communicator meets at the same port.
        return assert_works(&join());
    }
    let _alone = alone();
    let ranks = on_loopback::<2>().map(Process::start);
    ranks.into_iter().for_each(Process::assert_passes);
}

#[test]
fn the_others_go_on_after_rank_0_is_done() {
    if let Some(number) = own_rank() {
        let rank = join();
        thread::sleep(Duration::from_secs(number as u64));
        return match number {
            0 => {}
            1 => rank.send(&own(&rank), 2).unwrap(),
            _ => {
                let received = rank.recv(4, DType::F32, 1).unwrap();
                assert_eq!(received.to_vec1::<f32>().unwrap(), [2.; 4]);
            }
        };
    }
    let _alone = alone();
    let ranks = on_loopback::<3>().map(Process::start);
    ranks.into_iter().for_each(Process::assert_passes);
}

/// `says` has what each rank must be told when it is the survivor.
fn lose_each_rank(signal: i32, timeout: Option<Duration>, says: [&str; 2]) {
    if let Some(own) = own_rank() {
        let rank = join();
        timeout.inspect(|&timeout| rank.set_timeout(timeout));
        return assert_error(sum_until_it_fails(&rank), says[own]);
    }
    let _alone = alone();
    for victim in 0..2 {
        let mut ranks = Vec::from(on_loopback::<2>().map(Process::start));
        ranks.iter_mut().for_each(Process::wait_until_ready);
        thread::sleep(Duration::from_millis(500));
        ranks[victim].signal(signal);
        ranks.remove(1 - victim).assert_passes();
    }
}

#[test]
fn a_peer_that_is_killed_in_mid_run_is_named() {
    let says = ["rank 1 has ended", "rank 0 has ended"];
    lose_each_rank(libc::SIGKILL, None, says);
}

#[test]
fn a_peer_that_freezes_is_named_after_the_timeout() {
    let says = ["1 did not", "rank 0 did not answer within the timeout"];
    lose_each_rank(libc::SIGSTOP, Some(Duration::from_secs(5)), says);
}

#[test]
fn a_peer_that_never_comes_is_named_after_the_timeout() {
    if let Some(own) = own_rank() {
        let says = ["rank 1 did not come to 127.0.0.1", "rank 0 did not answer"];
        return assert_error(Communicator::from_env(), says[own]);
    }
    for mut command in on_loopback::<2>() {
        command.env("CANDLE_ROCM_RCCL_TIMEOUT", "0.5");
        Process::start(command).assert_passes();
    }
}

#[test]
fn two_processes_on_one_gpu_get_rccls_reason() {
    if own_rank().is_some() {
        return assert_error(Communicator::from_env(), "Duplicate GPU");
    }
    let _alone = alone();
    let ranks = on_loopback::<2>().map(|mut command| {
        command.env("LOCAL_RANK", "0");
        Process::start(command)
    });
    ranks.into_iter().for_each(Process::assert_passes);
}

#[test]
fn a_peer_that_dies_while_rccl_starts_is_named() {
    fn is_starting() -> bool {
        let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
        let mut names = threads.flat_map(|it| fs::read_to_string(it.path().join("comm")));
        names.any(|name| name.starts_with("rocm-joiner"))
    }
    match own_rank() {
        Some(0) => return assert_error(Communicator::from_env(), "rank 1 has ended"),
        Some(_) => {
            thread::spawn(Communicator::from_env);
            while !is_starting() {
                thread::yield_now();
            }
            // SAFETY: it has no preconditions.
            unsafe { libc::_exit(7) }
        }
        None => {}
    }
    let _alone = alone();
    let [first, second] = on_loopback().map(Process::start);
    second.assert_status(7);
    first.assert_passes();
}

#[test]
fn a_process_that_exits_finishes_what_it_can_and_gives_up_the_rest() {
    if let Some(number) = own_rank() {
        let rank = join();
        if number == 0 {
            for _ in 0..2 {
                rank.all_reduce(&own(&rank), Sum).unwrap();
            }
            std::process::exit(7);
        }
        thread::sleep(Duration::from_millis(200));
        assert_works(&rank);
        let says = "rank 0 gave up: its process is ending";
        return assert_error(rank.recv(4, DType::F32, 0), says);
    }
    let _alone = alone();
    let [first, second] = on_loopback().map(Process::start);
    first.assert_status(7);
    second.assert_passes();
}
