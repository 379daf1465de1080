use super::*;
use std::time::Duration;

fn all(number: u64) -> Turn {
    let lane = Lane::All;
    Turn { lane, number }
}

fn call(what: &str) -> Call {
    Call {
        what: what.into(),
        is_refused: false,
        awaits_peers: false,
    }
}

fn finish(ledger: &mut Ledger, rank: usize, turn: Turn, input: Input) {
    ledger.hear(rank, Report::Called(turn, call("sum")));
    ledger.hear(rank, Report::Finished(turn, input));
}

fn heard(ledger: &mut Ledger, rank: usize) -> Vec<Ruling> {
    std::mem::take(&mut ledger.rulings[rank])
}

/// The cause that the rank was given.
fn broken(ledger: &mut Ledger, rank: usize) -> String {
    match &heard(ledger, rank)[..] {
        [Ruling::Broken(cause)] => cause.clone(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_turn_passes_only_once_every_rank_has_finished_it() {
    let mut ledger = Ledger::new(3);
    (0..2).for_each(|rank| finish(&mut ledger, rank, all(0), Input::Sound));
    ledger.hear(2, Report::Called(all(0), call("sum")));
    assert_eq!(heard(&mut ledger, 0), []);
    ledger.hear(2, Report::Finished(all(0), Input::Sound));
    for rank in 0..3 {
        assert_eq!(heard(&mut ledger, rank), [Ruling::Decided(all(0), None)]);
    }
}

#[test]
fn a_chain_of_hopes_passes_with_its_first_turn() {
    let mut ledger = Ledger::new(2);
    for rank in 0..2 {
        finish(&mut ledger, rank, all(0), Input::Sound);
        for number in 1..4 {
            let hope = Input::SoundUnlessFailedSince(0);
            finish(&mut ledger, rank, all(number), hope);
        }
    }
    let passed = Vec::from_iter((0..4).map(|number| Ruling::Decided(all(number), None)));
    assert_eq!(heard(&mut ledger, 1), passed);
}

#[test]
fn after_a_failure_a_hope_waits_for_the_ranks_last_word() {
    let failed = || Some("bad id".to_owned());
    for (last_word, outcome) in [
        (Input::Sound, None),
        (Input::Failed("bad id".into()), failed()),
    ] {
        let mut ledger = Ledger::new(2);
        finish(&mut ledger, 0, all(0), Input::Failed("bad id".into()));
        finish(&mut ledger, 0, all(1), Input::Sound);
        finish(&mut ledger, 1, all(0), Input::Sound);
        finish(&mut ledger, 1, all(1), Input::SoundUnlessFailedSince(0));
        assert_eq!(heard(&mut ledger, 0), [Ruling::Decided(all(0), failed())]);
        ledger.hear(1, Report::Finished(all(1), last_word));
        assert_eq!(heard(&mut ledger, 0), [Ruling::Decided(all(1), outcome)]);

        // A hope that does not reach back to a failure holds.
        finish(&mut ledger, 0, all(2), Input::Sound);
        finish(&mut ledger, 1, all(2), Input::Sound);
        for rank in 0..2 {
            finish(&mut ledger, rank, all(3), Input::SoundUnlessFailedSince(2));
        }
        assert_eq!(heard(&mut ledger, 0)[1], Ruling::Decided(all(3), None));
    }
}

#[test]
fn a_transfer_concerns_its_pair_alone() {
    let (mut ledger, lane) = (Ledger::new(3), Lane::Pair { from: 2, to: 1 });
    let (turn, mut first) = (Turn { lane, number: 0 }, call("f32 [4]"));
    first.awaits_peers = true;
    ledger.hear(0, Report::Left);
    ledger.hear(2, Report::Called(turn, first.clone()));
    assert_eq!(heard(&mut ledger, 2), []);
    ledger.hear(1, Report::Called(turn, first));
    (1..3).for_each(|rank| ledger.hear(rank, Report::Finished(turn, Input::Sound)));
    let expected = [Ruling::Met(lane), Ruling::Decided(turn, None)];
    assert_eq!(ledger.rulings, [&[][..], &expected, &expected]);
    assert!(ledger.is_needed());
    ledger.hear(1, Report::Left);
    assert!(!ledger.is_needed());
}

#[test]
fn an_overdue_turn_names_who_is_late() {
    let overdue = || Report::Overdue(all(0), Duration::from_secs(5));
    let mut ledger = Ledger::new(4);
    (0..2).for_each(|rank| ledger.hear(rank, Report::Called(all(0), call("sum"))));
    ledger.hear(0, overdue());
    let cause = broken(&mut ledger, 3);
    let expected = "ranks 2, 3 did not call collective 1 (sum) within the timeout of 5 s";
    assert!(cause.starts_with(expected), "{cause}");

    let mut ledger = Ledger::new(2);
    finish(&mut ledger, 0, all(0), Input::Sound);
    ledger.hear(1, Report::Called(all(0), call("sum")));
    ledger.hear(0, overdue());
    assert!(broken(&mut ledger, 0).starts_with("rank 1 did not finish collective 1"));
}

#[test]
fn a_rank_that_has_left_is_missed_whichever_is_heard_first() {
    let reports = [(0, Report::Called(all(1), call("sum"))), (1, Report::Left)];
    for order in [[0, 1], [1, 0]] {
        let mut ledger = Ledger::new(2);
        ledger.hear(0, Report::Called(all(0), call("sum")));
        finish(&mut ledger, 1, all(0), Input::Sound);
        (order.iter()).for_each(|&at| ledger.hear(reports[at].0, reports[at].1.clone()));
        let expected = "rank 1 dropped the communicator before collective 2 (sum)";
        assert_eq!(broken(&mut ledger, 0), expected);
    }
}

#[test]
fn reports_that_make_no_sense_break_it_and_do_not_panic() {
    let pair = |from, to| Turn {
        lane: Lane::Pair { from, to },
        number: 0,
    };
    for turn in [all(7), all(u64::MAX), pair(0, 9), pair(1, 2)] {
        let mut ledger = Ledger::new(3);
        ledger.hear(0, Report::Finished(turn, Input::Sound));
        ledger.hear(0, Report::Overdue(turn, Duration::MAX));
        ledger.hear(0, Report::Called(turn, call("sum")));
        assert!(broken(&mut ledger, 1).contains("out of turn"));
    }
}
