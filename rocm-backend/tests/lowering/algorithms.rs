//! Every algorithm, forced in turn, against sums in f64. One that does not support a problem
//! leaves it to the usual choice, and the unit tests show that one which does is launched.

use crate::{count, number, run, Input, Outcome};
use rocm_backend::{
    Attention, AttentionAlgo, AttentionInputs, Conv, ConvAlgo, Kind, MatmulAlgo, QuantType,
};

/// `tolerance` is relative to the largest value.
#[track_caller]
pub fn assert_near(got: Outcome, wanted: &[f64], tolerance: f64, case: impl std::fmt::Debug) {
    let bound = tolerance * wanted.iter().fold(0f64, |largest, x| largest.max(x.abs()));
    assert_eq!(got.values.len(), wanted.len());
    for (got, wanted) in got.values.iter().zip(wanted) {
        assert!(
            (got - wanted).abs() <= bound,
            "{case:?}: {got}, not {wanted}"
        );
    }
}

/// With (expert, n, k) weights.
pub fn linear([m, n, k]: [usize; 3], expert_of: impl Fn(usize) -> usize) -> Vec<f64> {
    let dot = |row: usize, line: usize| {
        (0..k)
            .map(|at| number(row * k + at) * number(line * k + at))
            .sum()
    };
    Vec::from_iter((0..m * n).map(|at| dot(at / n, expert_of(at / n) * n + at % n)))
}

#[test]
fn float_matmuls() {
    for sizes @ [m, n, k] in [[1, 37, 48], [5, 70, 40], [19, 3, 24], [41, 35, 72]] {
        let wanted = linear(sizes, |_| 0);
        for (algo, make) in MatmulAlgo::ALL
            .iter()
            .flat_map(|&algo| [Input::numbers, Input::halves].map(|make| (algo, make)))
        {
            let inputs = [
                make(&[m, k]),
                make(&[n, k]).seen(|weights| weights.transposed(0, 1)),
            ];
            let got = run(
                |target| target.tuning.forced.matmul = Some(algo),
                Kind::Matmul,
                &inputs,
                &[m, n],
            );
            assert_near(got, &wanted, 1e-5, (algo, sizes));
        }
    }
}

/// The GEMV kernels and the int8 tiles round the activations to bytes.
pub const ROUNDED_ACTIVATIONS: f64 = 1. / 127.;

#[test]
fn quantized_matmuls() {
    let kind = Kind::QMatmul(Some(QuantType::Q8_0));
    for sizes @ [m, n, k] in [[1, 37, 64], [3, 20, 96], [9, 33, 32], [70, 12, 64]] {
        let (inputs, wanted) = (
            [Input::numbers(&[m, k]), Input::blocks(&[n, k])],
            linear(sizes, |_| 0),
        );
        for algo in MatmulAlgo::ALL {
            let got = run(
                |target| target.tuning.forced.matmul = Some(algo),
                kind,
                &inputs,
                &[m, n],
            );
            assert_near(got, &wanted, ROUNDED_ACTIVATIONS, (algo, sizes));
        }
    }
}

#[test]
fn matmuls_of_experts() {
    const EXPERTS: usize = 3;
    for sizes @ [m, n, k] in [[2, 21, 64], [23, 10, 32]] {
        let wanted = linear(sizes, |slot| Input::id(slot, EXPERTS));
        for (make, tolerance) in [
            (Input::numbers as fn(&[usize]) -> _, 1e-5),
            (Input::blocks, ROUNDED_ACTIVATIONS),
        ] {
            let inputs = [
                Input::numbers(&[m, k]),
                make(&[EXPERTS, n, k]),
                Input::ids(m, EXPERTS),
            ];
            let kind = Kind::GroupedMatmul(inputs[1].quant);
            for algo in [MatmulAlgo::QGemv, MatmulAlgo::QGemm, MatmulAlgo::QGemmInt8] {
                let got = run(
                    |target| target.tuning.forced.matmul = Some(algo),
                    kind,
                    &inputs,
                    &[m, n],
                );
                assert_near(got, &wanted, tolerance, (algo, sizes));
            }
        }
    }
}

#[test]
fn attention() {
    const SCALE: f32 = 0.02;
    for sizes @ [heads, key_heads, queries, keys, size] in
        [[4, 2, 1, 300, 16], [2, 1, 21, 7, 72], [1, 1, 3, 40, 136]]
    {
        let (q, k) = ([1, heads, queries, size], [1, key_heads, keys, size]);
        let attend = |row: usize| {
            let key = |at: usize, column| {
                number((row / queries / (heads / key_heads) * keys + at) * size + column)
            };
            let score = |at| {
                (0..size)
                    .map(|column| number(row * size + column) * key(at, column))
                    .sum::<f64>()
            };
            let weights = Vec::from_iter((0..keys).map(|at| (f64::from(SCALE) * score(at)).exp()));
            let column = |column| {
                (0..keys)
                    .map(|at| weights[at] * key(at, column))
                    .sum::<f64>()
                    / weights.iter().sum::<f64>()
            };
            Vec::from_iter((0..size).map(column))
        };
        let wanted = Vec::from_iter((0..heads * queries).flat_map(attend));
        let settings = Attention::plain(SCALE.into());
        for (make, tolerance) in [
            (Input::numbers as fn(&[usize]) -> _, 1e-5),
            (Input::halves, 2e-3),
        ] {
            let (inputs, has) = AttentionInputs::plain(make(&q), make(&k), make(&k)).into_list();
            for algo in AttentionAlgo::ALL {
                let kind = Kind::Attention(settings, has);
                let got = run(
                    |target| target.tuning.forced.attention = Some(algo),
                    kind,
                    &inputs,
                    &q,
                );
                assert_near(got, &wanted, tolerance, (algo, sizes));
            }
        }
    }
}

#[test]
fn convolutions() {
    // A transposed convolution goes from the small image to the large, by the same taps.
    let (large, small, weights) = ([1, 3, 9, 7], [1, 4, 4, 3], [4, 3, 3, 3]);
    for transposed in [false, true] {
        let (src, dst) = if transposed {
            (small, large)
        } else {
            (large, small)
        };
        let mut wanted = vec![0.; count(&dst)];
        for (in_small, tap) in (0..count(&small)).flat_map(|at| (0..27).map(move |tap| (at, tap))) {
            let (map, row, column) = (in_small / 12, in_small / 3 % 4, in_small % 3);
            let in_large = (tap / 9 * 9 + 2 * row + tap / 3 % 3) * 7 + 2 * column + tap % 3;
            let (from, to) = if transposed {
                (in_small, in_large)
            } else {
                (in_large, in_small)
            };
            wanted[to] += number(from) * number(map * 27 + tap);
        }
        let kind = Kind::Conv(Conv {
            stride: [2, 2],
            padding: [0, 0],
            dilation: [1, 1],
            groups: 1,
            transposed,
        });
        for algo in ConvAlgo::ALL {
            let inputs = [Input::numbers(&src), Input::numbers(&weights)];
            let got = run(
                |target| target.tuning.forced.conv = Some(algo),
                kind,
                &inputs,
                &dst,
            );
            assert_near(got, &wanted, 0., (algo, transposed));
        }
    }
}
