//! Buffers that are only names, and random views of them, for tests with no GPU.

use super::{DType, Storage, View};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Named {
    pub id: usize,
    bytes: usize,
}

impl Named {
    pub fn new(id: usize, bytes: usize) -> Self {
        Self { id, bytes }
    }
}

impl Storage for Named {
    type Size = usize;

    fn bytes(self) -> usize {
        self.bytes
    }
}

/// The same cases on every run, unless `PROPTEST_RNG_SEED` asks for others.
pub fn seeded(cases: u32) -> Config {
    let config = Config::with_cases(cases);
    Config {
        rng_seed: match config.rng_seed {
            RngSeed::Random => RngSeed::Fixed(0),
            chosen => chosen,
        },
        failure_persistence: None,
        ..config
    }
}

/// Of each element, in row-major order.
pub fn offsets<B: Storage<Size = usize>>(view: &View<B>) -> Vec<usize> {
    view.axes()
        .fold(vec![view.offset], |outer, (size, stride)| {
            let along = |start: usize| (0..size).map(move |index| start + index * stride);
            outer.into_iter().flat_map(along).collect()
        })
}

/// What Candle's views of `count` floats can be: reshaped, then narrowed, permuted and broadcast.
pub fn view_of(count: usize) -> impl Strategy<Value = View<Named>> {
    let edits = prop::collection::vec((0u8..3, 0usize..12, 0usize..12, 0usize..12), 0..4);
    (0usize..12, 0usize..12, edits).prop_map(move |(first, second, edits)| {
        let divisor = |of: usize, pick: usize| {
            let divisors = Vec::from_iter((1..=of).filter(|&size| of.is_multiple_of(size)));
            divisors[pick % divisors.len()]
        };
        let outer = divisor(count, first);
        let middle = divisor(count / outer, second);
        let dims = [outer, middle, count / outer / middle];
        let whole = View::contiguous(Named::new(0, 4 * count), DType::F32, 0, &dims);
        edits.into_iter().fold(whole, |view, (edit, a, b, c)| {
            let (dim, other) = (a % view.rank(), b % view.rank());
            let start = b % view.dims[dim];
            let size = 1 + c % (view.dims[dim] - start);
            match edit {
                0 => view.narrowed(dim, start, size),
                1 => view.transposed(dim, other),
                _ => view.repeated(dim, 1 + c % 3),
            }
        })
    })
}
