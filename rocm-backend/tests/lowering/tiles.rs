//! Every tile of the tiled kernels, forced in turn, on sizes that end inside one.

use crate::algorithms::{assert_near, linear};
use crate::{count, number, run, Input};
use rocm_backend::{Conv, ConvAlgo, Forced, Kind, MatmulAlgo, Target};

/// No kernel has more shapes.
const TILES: usize = 4;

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
    for (is_turned, make) in (0..4).flat_map(|at| {
        [Input::numbers, Input::halves].map(|make| ([at / 2 == 1, at % 2 == 1], make))
    }) {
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

/// The large image is a plain convolution's input, and a transposed one's output.
#[derive(Clone, Copy, Debug)]
struct Case {
    large: [usize; 4],
    small_channels: usize,
    taps: [usize; 2],
    conv: Conv,
}

impl Case {
    fn new(large: [usize; 4], small_channels: usize, taps: [usize; 2], padding: usize) -> Self {
        let conv = Conv {
            stride: [1; 2],
            padding: taps.map(|taps| padding.min(taps - 1)),
            dilation: [1; 2],
            groups: 1,
            transposed: false,
        };
        Self {
            large,
            small_channels,
            taps,
            conv,
        }
    }

    fn with(mut self, change: impl FnOnce(&mut Conv)) -> Self {
        change(&mut self.conv);
        self
    }

    fn small(&self) -> [usize; 4] {
        let (conv, [batch, _, sides @ ..]) = (&self.conv, self.large);
        let [rows, columns] = [0, 1].map(|axis| {
            let reach = (self.taps[axis] - 1) * conv.dilation[axis] + 1;
            (sides[axis] + 2 * conv.padding[axis] - reach) / conv.stride[axis] + 1
        });
        [batch, self.small_channels, rows, columns]
    }

    fn weights(&self) -> [usize; 4] {
        let (channels, [rows, columns]) = (self.large[1] / self.conv.groups, self.taps);
        [self.small_channels, channels, rows, columns]
    }

    fn wanted(&self) -> Vec<f64> {
        let (conv, [_, channels, height, width]) = (&self.conv, self.large);
        let (small @ [_, maps, rows, columns], weights) = (self.small(), self.weights());
        let per_map = count(&weights[1..]);
        let mut sums = vec![0.; count(if conv.transposed { &self.large } else { &small })];
        for (at, tap) in (0..count(&small)).flat_map(|at| (0..per_map).map(move |tap| (at, tap))) {
            let (image, map) = (at / columns / rows / maps, at / columns / rows % maps);
            let channel = map / (maps / conv.groups) * weights[1] + tap / count(&self.taps);
            let along = |axis: usize, output: usize, tap: usize| {
                (output * conv.stride[axis] + tap * conv.dilation[axis])
                    .wrapping_sub(conv.padding[axis])
            };
            let row = along(0, at / columns % rows, tap / weights[3] % weights[2]);
            let column = along(1, at % columns, tap % weights[3]);
            if row < height && column < width {
                let other = ((image * channels + channel) * height + row) * width + column;
                let (from, to) = if conv.transposed {
                    (at, other)
                } else {
                    (other, at)
                };
                sums[to] += number(from) * number(map * per_map + tap);
            }
        }
        sums
    }

    /// It fails unless the algorithm takes `launches`, and so was not passed over.
    fn check(&self, algo: ConvAlgo, tiles: std::ops::Range<usize>, launches: u64) {
        let (wanted, mut dims) = (self.wanted(), [self.large, self.small()]);
        dims.rotate_left(self.conv.transposed.into());
        for (tile, make) in tiles.flat_map(|at| [Input::numbers, Input::halves].map(|f| (at, f))) {
            let force = |target: &mut Target| {
                (target.tuning.forced.conv, target.tuning.forced.tile) = (Some(algo), Some(tile));
                // Were it passed over, the direct kernel or im2col would serve.
                target.tuning.conv.min_group_channels = usize::MAX;
                target.tuning.conv.gather_cost = 1 << 20;
            };
            let inputs = [make(&dims[0]), make(&self.weights())];
            let got = run(force, Kind::Conv(self.conv), &inputs, &dims[1]);
            assert_eq!((got.launches, got.blas_calls), (launches, 0), "{self:?}");
            assert_near(got, &wanted, 1e-5, (algo, tile, self));
        }
    }
}

#[test]
fn implicit_gemms_with_every_tile() {
    let case = Case::new([2, 35, 7, 20], 131, [2, 3], 1);
    case.check(ConvAlgo::Halo, 0..TILES, 2);
    case.check(ConvAlgo::Gather, 0..3, 2);
    Case::new([2, 35, 7, 20], 131, [1, 1], 0).check(ConvAlgo::Pointwise, 0..3, 2);
}

#[test]
fn implicit_gemms_with_every_kind_of_window() {
    let doubling = |conv: &mut Conv| (conv.transposed, conv.stride) = (true, [2, 2]);
    for case in [
        // Tiles that cross images, and several strips.
        Case::new([9, 3, 6, 6], 4, [3, 3], 1),
        Case::new([1, 2, 9, 142], 3, [3, 3], 0),
        Case::new([2, 9, 1, 600], 3, [1, 7], 9).with(|conv| conv.dilation = [1, 3]),
        Case::new([1, 4, 12, 18], 5, [3, 5], 2).with(|conv| conv.dilation = [2, 1]),
        Case::new([2, 20, 5, 8], 6, [3, 3], 1).with(|conv| conv.groups = 2),
        Case::new([2, 3, 10, 12], 17, [3, 3], 1).with(doubling),
        Case::new([1, 3, 9, 16], 4, [4, 4], 1).with(doubling),
        Case::new([1, 4, 7, 10], 6, [3, 3], 1).with(|conv| {
            (conv.transposed, conv.dilation, conv.groups) = (true, [2, 2], 2);
        }),
    ] {
        case.check(ConvAlgo::Halo, 0..1, 2);
        case.check(ConvAlgo::Gather, 0..1, 2);
    }
    for case in [
        Case::new([2, 3, 21, 19], 5, [7, 7], 3).with(|conv| conv.stride = [2, 3]),
        // Some phases have no taps.
        Case::new([1, 3, 7, 8], 5, [1, 2], 0)
            .with(|conv| (conv.transposed, conv.stride) = (true, [2, 3])),
    ] {
        case.check(ConvAlgo::Gather, 0..1, 2);
    }
    // These weights are read as they are.
    Case::new([3, 64, 7, 7], 9, [1, 1], 0).check(ConvAlgo::Gather, 0..1, 1);
    Case::new([9, 128, 2, 18], 6, [1, 1], 0)
        .with(|conv| conv.groups = 2)
        .check(ConvAlgo::Pointwise, 0..1, 1);
}

#[test]
fn depthwise_tiles() {
    for (large, multiplier, taps, stride, dilation) in [
        ([2, 41, 7, 7], 1, [7, 7], [1, 1], 1),
        ([1, 2, 43, 70], 1, [3, 3], [1, 1], 2),
        ([1, 3, 37, 150], 2, [5, 5], [2, 2], 1),
        ([2, 3, 18, 9], 1, [3, 2], [2, 3], 1),
        ([1, 5, 20, 14], 1, [7, 1], [2, 1], 1),
        ([1, 5, 14, 14], 3, [5, 4], [1, 2], 1),
    ] {
        Case::new(large, large[1] * multiplier, taps, taps[0] / 2)
            .with(|conv| {
                (conv.groups, conv.stride, conv.dilation) = (large[1], stride, [1, dilation])
            })
            .check(ConvAlgo::Depthwise, 0..1, 1);
    }
}
