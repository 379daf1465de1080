//! Random programs, with views, drops and writes in place.

use super::interpreter::{run_ops, run_plans};
use super::session::{compile, Session, Tensor};
use crate::arch::Target;
use crate::fusion::BoundPlan;
use crate::ir::testing::seeded;
use crate::ir::{Binary, Kind, Reduction, Unary};
use proptest::prelude::*;

/// What to do, to which tensors, and which of those to drop afterwards.
type Move = (u8, usize, usize, u8);

fn moves() -> impl Strategy<Value = Vec<Move>> {
    prop::collection::vec((0u8..15, 0usize..4, 0usize..6, 0u8..16), 1..70)
}

/// All its tensors are (rows, 16), so that any can meet any other.
fn record(moves: &[Move], rows: usize, factor: f32) -> Session {
    let (mut session, mut live) = (Session::default(), Vec::<Tensor>::new());
    for &(action, first, second, drops) in moves {
        while live.len() < 2 {
            live.push(session.input(&[rows, 16]));
        }
        // Most often the latest, as in an expression.
        let [x, y] =
            [first / 2, second].map(|back| live[live.len() - 1 - back % live.len()].clone());
        let before = session.buffers.len();
        let result = play(&mut session, action, [&x, &y], factor);
        let made = Vec::from_iter(
            session.buffers[before..]
                .iter()
                .map(|&buffer| Tensor::new(buffer, x.dtype, 0, &[], &[])),
        );
        // Sometimes a pattern's first intermediate is kept.
        let temporaries = made
            .iter()
            .filter(|made| made.buffer != result.buffer)
            .skip((drops == 0).into());
        let operands = [(&x, drops % 4 != 0), (&y, drops / 4 == 3)].into_iter();
        let operands = operands.filter(|(tensor, goes)| *goes && tensor.buffer != result.buffer);
        let dropped = Vec::from_iter(temporaries.chain(operands.map(|(tensor, _)| tensor)));
        live.retain(|tensor| dropped.iter().all(|gone| gone.buffer != tensor.buffer));
        session.release(&dropped);
        live.push(result);
    }
    session.flush();
    session
}

fn play(session: &mut Session, action: u8, [x, y]: [&Tensor; 2], factor: f32) -> Tensor {
    let rows = x.dims[0];
    let copy = |session: &mut Session, x: &Tensor| session.op(Kind::Copy, &[x], &x.dims);
    match action {
        0 => session.unary(Unary::Affine, [factor, 0.5], x),
        1 => session.unary(Unary::Tanh, [0.; 2], x),
        2 => session.unary(Unary::Sin, [0.; 2], x),
        3 => session.binary(Binary::Sub, x, y),
        4 => session.binary(Binary::Add, y, x),
        5 => x
            .clone()
            .narrowed(0, rows - 1, 1)
            .restrided(&x.dims, &[0, x.strides[1]]),
        6 => copy(session, &x.clone().transposed(0, 1)).transposed(0, 1),
        7 => {
            let (x, y) = (copy(session, x), copy(session, y));
            session.cat(&[&x, &y], 1).narrowed(1, 8, 16)
        }
        8 | 9 if y.strides.contains(&0) => copy(session, y),
        8 => {
            session.write(Kind::Fill(factor.into()), &[], &y.clone().narrowed(1, 4, 4));
            x.clone()
        }
        9 => {
            let source = session.unary(Unary::Tanh, [0.; 2], x);
            session.write(Kind::Copy, &[&source], y);
            y.clone()
        }
        10 => session.linear(x, 16),
        11 => {
            let normed = session.rms_norm(x);
            let [gate, up] = [0; 2].map(|_| session.linear(&normed, 16));
            let product = session.binary(Binary::Mul, &gate, &up);
            session.binary(Binary::Add, &product, y)
        }
        12 => {
            let peak = session.reduce(Reduction::Max, x);
            let shifted = session.binary(Binary::Sub, x, &peak);
            let powers = session.unary(Unary::Exp, [0.; 2], &shifted);
            let total = session.reduce(Reduction::Sum, &powers);
            session.binary(Binary::Div, &powers, &total)
        }
        13 => {
            let squares = session.unary(Unary::Sqr, [0.; 2], x);
            let steps = [
                (Unary::Affine, [1. / 16., 0.]),
                (Unary::Affine, [1., 0.1]),
                (Unary::Sqrt, [0.; 2]),
            ];
            let sum = session
                .reduce(Reduction::Sum, &squares)
                .reshaped(&[rows, 1]);
            let root = steps
                .into_iter()
                .fold(sum, |x, (op, scalars)| session.unary(op, scalars, &x));
            session.binary(Binary::Div, x, &root.restrided(&x.dims, &[1, 0]))
        }
        _ => {
            let scaled = session.unary(Unary::Affine, [factor, 0.], x);
            let [q, k, v] =
                [scaled, copy(session, y), x.clone()].map(|x| x.repeated(0, 1).repeated(0, 1));
            session.attention(&q, &k, &v).reshaped(&[rows, 16])
        }
    }
}

fn assert_plans_agree(session: &Session, target: &Target) {
    let (wanted, got) = (run_ops(session), run_plans(session, target));
    for buffer in &session.held {
        let (wanted, got) = (&wanted[buffer.id], &got[buffer.id]);
        // Attention multiplies two scales in f32.
        let is_close = |(a, b): (&f64, &f64)| (a - b).abs() <= 1e-4 * (1. + a.abs());
        assert!(
            wanted.len() == got.len() && wanted.iter().zip(got).all(is_close),
            "{wanted:?}\n{got:?}"
        );
    }
}

fn sizes() -> impl Strategy<Value = (usize, f32)> {
    (
        prop::sample::select(vec![1, 2, 3, 7, 9, 16, 17]),
        prop::sample::select(vec![0.5, 1.25, -1., 0.]),
    )
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn plans_compute_what_the_ops_do(
        moves in moves(),
        (rows, factor) in sizes(),
        target in prop::sample::select(Target::samples()),
    ) {
        assert_plans_agree(&record(&moves, rows, factor), &target);
    }

    #[test]
    fn a_plan_that_admits_other_numbers_is_the_one_that_they_compile_to(
        moves in moves(),
        first in sizes(),
        second in sizes(),
    ) {
        let target = &Target::samples()[0];
        let [first, second] = [first, second].map(|(rows, factor)| record(&moves, rows, factor));
        for ((old, _), (new, _)) in first.stretches.iter().zip(&second.stretches) {
            let ((old_key, old_numbers), (key, numbers)) = (old.to_key(), new.to_key());
            let (plan, mut bound) = (compile(old, target).0, BoundPlan::default());
            prop_assert!(plan.bind(&mut bound, &old_numbers, target));
            if old_key == key && plan.bind(&mut bound, &numbers, target) {
                let reused = Vec::from_iter(bound.steps.into_iter().map(|bound| bound.step));
                prop_assert_eq!(reused, compile(new, target).1);
            }
        }
    }
}

#[test]
fn a_decoder_layer_is_six_steps_and_computes_what_its_ops_do() {
    for target in Target::samples() {
        let session = Session::decoded_token(5, 11);
        let plans = (session.stretches.iter()).map(|(stretch, _)| compile(stretch, &target).0);
        assert_eq!(plans.map(|plan| plan.lifetimes.len()).sum::<usize>(), 5 * 6);
        assert_plans_agree(&session, &target);
    }
}

#[test]
fn copies_fuse_into_a_copy_and_not_an_expression() {
    let (mut session, target) = (Session::default(), &Target::samples()[0]);
    let x = session.input(&[3, 5]).transposed(0, 1);
    let once = session.op(Kind::Copy, &[&x], &[5, 3]);
    session.op(Kind::Copy, &[&once.clone().transposed(0, 1)], &[3, 5]);
    session.release(&[&once]);
    session.flush();
    let (_, steps) = compile(&session.stretches[0].0, target);
    let kinds = steps.iter().flat_map(|step| &step.ops).map(|op| op.kind);
    assert_eq!(Vec::from_iter(kinds), [Kind::Copy]);
}
