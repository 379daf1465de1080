//! Where the tape is cut.

use super::session::{Session, Tensor};
use crate::ir::{Binary, Kind, Unary};

#[test]
fn all_layers_are_cut_alike_and_the_first_starts_before_the_second_is_recorded() {
    let session = Session::decoded_token(12, 40);
    let stretches = Vec::from_iter(session.stretches.iter().map(|(stretch, _)| stretch));
    assert!(stretches.len() >= 12 && stretches[0].op_count() <= session.ops.len() / 12);
    // The first stretch, the last, and the one of each layer between.
    let changes = stretches
        .windows(2)
        .filter(|pair| !pair[0].is_repeat_of(pair[1]));
    assert_eq!(changes.count(), 2);
}

#[test]
fn a_result_that_is_still_held_keeps_its_op_waiting_but_not_for_ever() {
    let mut session = Session::default();
    let x = session.input(&[4]);
    let pending = Vec::from_iter((0..1000).map(|_| {
        session.unary(Unary::Tanh, [0.; 2], &x);
        session.pending()
    }));
    assert_eq!(pending[63], 64);
    assert!(pending.iter().all(|&pending| pending <= 128));
}

#[test]
fn with_no_clean_cut_the_tape_is_cut_where_least_is_written() {
    let mut session = Session::default();
    let mut x = session.input(&[4]);
    for step in 0..400 {
        // Every 13th result is small.
        let rows = if step % 13 == 0 { 1 } else { 100 };
        let row = x.restrided(&[rows, 4], &[0, 1]);
        let next = session.unary(Unary::Tanh, [0.; 2], &row);
        session.release(&[&x]);
        x = next;
    }
    assert!(session.stretches.len() >= 2 && session.pending() <= 192);
    let mut started = 0;
    for (stretch, _) in &session.stretches {
        started += stretch.op_count();
        assert_eq!(session.ops[started - 1].output.count(), 4);
    }
}

/// How many ops start to release `upload`, if that gains more than `min_gain`.
fn due(session: &Session, upload: &Tensor, min_gain: usize, may_unfuse: bool) -> usize {
    (session.tape()).due_to_release(min_gain, may_unfuse, |handle| handle.0 == upload.buffer)
}

#[test]
fn releasing_uploads_stops_short_of_a_matmul_that_may_start_attention() {
    let mut session = Session::default();
    let upload = session.input(&[8, 8]);
    let copy = session.op(Kind::Copy, &[&upload], &[8, 8]);
    assert_eq!(
        [256, 255].map(|gain| due(&session, &upload, gain, false)),
        [0, 1]
    );
    session.matmul(&copy, &upload);
    assert_eq!(due(&session, &upload, 255, false), 0);
    (0..8).for_each(|_| drop(session.op(Kind::Copy, &[&copy], &[8, 8])));
    assert_eq!(due(&session, &upload, 255, false), 2);
}

#[test]
fn releasing_a_mask_takes_all_of_its_attention_or_none() {
    let mut session = Session::default();
    let [x, mask] = [[16, 2], [16, 16]].map(|dims| session.input(&dims));
    let scores = session.matmul(&x, &x.clone().transposed(0, 1));
    let masked = session.binary(Binary::Add, &scores, &mask);
    session.matmul(&masked, &x);
    (0..10).for_each(|_| drop(session.op(Kind::Copy, &[&x], &[16, 2])));
    assert_eq!(due(&session, &mask, 0, false), 0);
    session.release(&[&scores, &masked]);
    assert_eq!(due(&session, &mask, 0, false), 3);
}

#[test]
fn a_lack_of_memory_splits_a_pattern_only_if_that_frees_more_than_it_takes() {
    for (depth, ops) in [(4, 0), (64, 1)] {
        let mut session = Session::default();
        let x = session.input(&[16, depth]);
        session.matmul(&x, &x.clone().transposed(0, 1));
        assert_eq!(due(&session, &x, 0, true), ops);
    }
}
