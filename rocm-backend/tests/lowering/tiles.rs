//! Every tile of the tiled kernels, forced in turn, on sizes that end inside one.

use crate::algorithms::{assert_near, linear, ROUNDED_ACTIVATIONS};
use crate::{number, run, Input};
use rocm_backend::{Forced, Kind, MatmulAlgo, Target};

/// No kernel has more shapes.
pub const TILES: usize = 4;

fn forcing(matmul: MatmulAlgo, tile: usize, splits: usize) -> impl FnOnce(&mut Target) {
    move |target| {
        target.tuning.forced = Forced {
            matmul: Some(matmul),
            tile: Some(tile),
            splits: Some(splits),
            ..Forced::default()
        }
    }
}

#[test]
fn floats_in_every_layout() {
    let [m, n, k] = [132, 260, 40];
    // No sum passes 256, so bf16 holds them all too.
    let makers = [Input::numbers, Input::halves, Input::bfloats];
    let turns = (0..4).map(|at| [at / 2 == 1, at % 2 == 1]);
    for (is_turned, make) in turns.flat_map(|turn| makers.map(|make| (turn, make))) {
        let stored = |side: usize, lines: usize| match is_turned[side] {
            true => make(&[k, lines]).seen(move |view| view.transposed(0, 1 - side)),
            false => make(&[lines, k]).seen(move |view| view.transposed(0, side)),
        };
        let element = |side: usize, line: usize, at: usize| match is_turned[side] {
            true => number(at * [m, n][side] + line),
            false => number(line * k + at),
        };
        let dot = |at: usize| (0..k).map(move |i| element(0, at / n, i) * element(1, at % n, i));
        let wanted = Vec::from_iter((0..m * n).map(|at| dot(at).sum::<f64>()));
        for tile in 0..3 {
            let inputs = [stored(0, m), stored(1, n)];
            let got = run(
                forcing(MatmulAlgo::Gemm, tile, 1),
                Kind::Matmul,
                &inputs,
                &[m, n],
            );
            assert_near(got, &wanted, 1e-5, (is_turned, tile));
        }
    }
}

#[test]
fn floats_with_k_split() {
    for sizes @ [m, n, k] in [[9, 14, 520], [10, 9, 301]] {
        for (tile, make) in (0..3).flat_map(|at| [Input::numbers, Input::halves].map(|f| (at, f))) {
            let inputs = [make(&[m, k]), make(&[n, k]).seen(|it| it.transposed(0, 1))];
            let got = run(
                forcing(MatmulAlgo::Gemm, tile, 3),
                Kind::Matmul,
                &inputs,
                &[m, n],
            );
            assert_eq!(got.launches, 2);
            // The sums pass 2048, and are rounded to f16.
            assert_near(got, &linear(sizes, |_| 0), 1e-3, (sizes, tile));
        }
    }
}

#[test]
fn quantized_weights_and_experts() {
    const EXPERTS: usize = 2;
    for (sizes @ [m, n, k], splits) in [([133, 259, 96], 1), ([7, 20, 544], 3)] {
        for tile in 0..TILES {
            let inputs = [Input::numbers(&[m, k]), Input::blocks(&[n, k])];
            let kind = Kind::QMatmul(inputs[1].quant);
            let got = run(
                forcing(MatmulAlgo::QGemm, tile, splits),
                kind,
                &inputs,
                &[m, n],
            );
            assert_near(got, &linear(sizes, |_| 0), 1e-5, (sizes, tile));

            let weights = [Input::blocks, Input::numbers].map(|make| make(&[EXPERTS, n, k]));
            for weights in weights.into_iter().take(if tile < 2 { 2 } else { 1 }) {
                let kind = Kind::GroupedMatmul(weights.quant);
                let inputs = [Input::numbers(&[m, k]), weights, Input::ids(m, EXPERTS)];
                let got = run(
                    forcing(MatmulAlgo::QGemm, tile, splits),
                    kind,
                    &inputs,
                    &[m, n],
                );
                let wanted = linear(sizes, |slot| Input::id(slot, EXPERTS));
                assert_near(got, &wanted, 1e-5, (kind, sizes, tile));
            }
        }
    }
}

#[test]
fn quantized_weights_and_experts_in_int8() {
    const EXPERTS: usize = 2;
    for (sizes @ [m, n, k], splits) in [([69, 131, 96], 1), ([7, 20, 544], 3)] {
        for (tile, experts) in [(0, 1), (1, 1), (0, EXPERTS), (1, EXPERTS)] {
            let mut inputs = vec![Input::numbers(&[m, k]), Input::blocks(&[n, k])];
            let mut kind = Kind::QMatmul(inputs[1].quant);
            if experts > 1 {
                inputs[1] = Input::blocks(&[experts, n, k]);
                inputs.push(Input::ids(m, experts));
                kind = Kind::GroupedMatmul(inputs[1].quant);
            }
            let force = forcing(MatmulAlgo::QGemmInt8, tile, splits);
            let got = run(force, kind, &inputs, &[m, n]);
            let wanted = linear(sizes, |slot| Input::id(slot, experts));
            assert_near(got, &wanted, ROUNDED_ACTIVATIONS, (kind, sizes, tile));
        }
    }
}
