//! Each tiled algorithm of convolution, and MIOpen, on the windows that it supports.

use crate::algorithms::assert_near;
use crate::tiles::TILES;
use crate::{count, number, run, Input, Outcome};
use rocm_backend::{probe, Conv, ConvAlgo, Kind, Target};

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

    fn run(&self, tune: impl FnOnce(&mut Target), make: fn(&[usize]) -> Input) -> Outcome {
        let mut dims = [self.large, self.small()];
        dims.rotate_left(self.conv.transposed.into());
        let inputs = [make(&dims[0]), make(&self.weights())];
        run(tune, Kind::Conv(self.conv), &inputs, &dims[1])
    }

    /// It fails unless the algorithm takes `launches`, and so was not passed over.
    fn check(&self, algo: ConvAlgo, tiles: std::ops::Range<usize>, launches: u64) {
        let wanted = self.wanted();
        for (tile, make) in tiles.flat_map(|at| [Input::numbers, Input::halves].map(|f| (at, f))) {
            let force = |target: &mut Target| {
                (target.tuning.forced.conv, target.tuning.forced.tile) = (Some(algo), Some(tile));
                // Were it passed over, the direct kernel or im2col would serve.
                target.tuning.conv.min_group_channels = usize::MAX;
                target.tuning.conv.gather_cost = 1 << 20;
            };
            let got = self.run(force, make);
            assert_eq!((got.launches, got.blas_calls), (launches, 0), "{self:?}");
            assert_near(got, &wanted, 1e-5, (algo, tile, self));
        }
    }
}

#[test]
fn small_images_share_the_gemm_of_a_transposed_convolution() {
    let case = Case::new([33, 31, 1, 3], 60, [3, 3], 1).with(|conv| conv.transposed = true);
    let wanted = case.wanted();
    for make in [Input::numbers, Input::halves] {
        let force = |target: &mut Target| target.tuning.forced.conv = Some(ConvAlgo::Im2col);
        let got = case.run(force, make);
        // The copy that joins them, the GEMM and col2im.
        assert_eq!(got.launches + got.blas_calls, 3);
        assert_near(got, &wanted, 1e-5, case);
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

/// Where it is not installed our kernels stand in, unless `CANDLE_ROCM_MIOPEN=on` says that it is.
#[test]
fn miopen() {
    let gpu = &probe::gpus().unwrap()[0];
    let is_served = probe::miopen_serves(gpu) || probe::setup(gpu).unwrap().miopen == Some(true);
    for case in [
        Case::new([2, 3, 9, 7], 4, [3, 2], 1).with(|conv| conv.stride = [2, 1]),
        Case::new([1, 4, 1, 20], 6, [1, 3], 2)
            .with(|conv| (conv.dilation, conv.groups) = ([1, 2], 2)),
        Case::new([1, 4, 7, 10], 6, [3, 3], 1)
            .with(|conv| (conv.transposed, conv.groups) = (true, 2)),
        // Its output has a row and a column beyond the last window.
        Case::new([2, 3, 10, 8], 5, [3, 3], 1)
            .with(|conv| (conv.transposed, conv.stride) = (true, [2, 2])),
    ] {
        let wanted = case.wanted();
        for make in [Input::numbers, Input::halves] {
            let force = |target: &mut Target| target.tuning.forced.conv = Some(ConvAlgo::Miopen);
            let got = case.run(force, make);
            assert_eq!(got.miopen_calls, u64::from(is_served), "{case:?}");
            assert_near(got, &wanted, 1e-5, case);
        }
    }
}
