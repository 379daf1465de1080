//! Attention that scans its mask first, and skips the keys that it hides, against sums in f64.

use crate::{count, number, run, Input};
use half::f16;
use rocm_backend::{Attention, AttentionAlgo, AttentionInputs, DType, Kind, Mask, Target};

const SCALE: f32 = 0.02;
const HIDDEN: f64 = f64::NEG_INFINITY;
const BATCH: usize = 2;
const HEADS: usize = 2;
const QUERIES: usize = 101;
const KEYS: usize = 150;
/// Narrow heads take tall blocks there.
const ONE_UNIT: usize = 1;
/// The keys are split there.
const MANY_UNITS: usize = 48;

/// By sequence, query and key.
type Hides = fn(usize, usize, usize) -> bool;

const CAUSAL: Hides = |_, query, key| key > query + 20;
/// No query sees the last key.
const SHAPES: [Hides; 4] = [
    CAUSAL,
    |sequence, _, key| !(70 * sequence..100 + 40 * sequence).contains(&key),
    // Spans in no order, of which some are empty.
    |_, query, key| !(query * 29 % 110..query * 29 % 110 + query % 6 * 7).contains(&key),
    // Rows with gaps, among rows without.
    |_, query, key| key > 40 + query || query % 19 == 18 && key % 3 == 1,
];

#[derive(Clone, Copy, Debug)]
enum Form {
    /// Minus infinity, and this for the scores of odd keys that are shown.
    Added(f64),
    Filled(f64),
}

struct Case {
    dtype: DType,
    size: usize,
    form: Form,
    hides: Hides,
    /// Queries, keys and values. There is one key head.
    operands: [Vec<f64>; 3],
}

fn floats(dtype: DType, values: &[f64], dims: &[usize]) -> Input {
    let bytes = values.iter().flat_map(|&value| match dtype {
        DType::F16 => f16::from_f64(value).to_le_bytes().to_vec(),
        _ => (value as f32).to_le_bytes().to_vec(),
    });
    Input::new(bytes.collect(), dtype, dims)
}

impl Case {
    fn new(dtype: DType, size: usize, form: Form, hides: Hides) -> Self {
        let lines = [(0, HEADS * QUERIES), (5, KEYS), (11, KEYS)];
        let numbers = |(first, lines)| (first..first + BATCH * lines * size).map(number).collect();
        Self {
            dtype,
            size,
            form,
            hides,
            operands: lines.map(numbers),
        }
    }

    fn masked(&self, score: f64, [sequence, query, key]: [usize; 3]) -> f64 {
        match (self.form, (self.hides)(sequence, query, key)) {
            (Form::Added(_), true) => score + HIDDEN,
            (Form::Added(bias), false) => score + bias * (key % 2) as f64,
            (Form::Filled(fill), true) => fill,
            (Form::Filled(_), false) => score,
        }
    }

    /// As the single ops have it, NaNs included.
    fn wanted_row(&self, row: usize) -> Vec<f64> {
        let ([q, k, v], size, sequence) = (&self.operands, self.size, row / QUERIES / HEADS);
        let start = |key| (sequence * KEYS + key) * size;
        let weights = Vec::from_iter((0..KEYS).map(|key| {
            let product: f64 = (0..size)
                .map(|at| q[row * size + at] * k[start(key) + at])
                .sum();
            let score = f64::from(product as f32 * SCALE);
            self.masked(score, [sequence, row % QUERIES, key]).exp()
        }));
        let sum = |at| {
            (0..KEYS)
                .map(|key| weights[key] * v[start(key) + at])
                .sum::<f64>()
        };
        let total: f64 = weights.iter().sum();
        (0..size).map(|at| sum(at) / total).collect()
    }

    fn mask(&self) -> Mask<Input> {
        let dims = [BATCH, 1, QUERIES, KEYS];
        let places =
            (0..count(&dims)).map(|at| [at / KEYS / QUERIES, at / KEYS % QUERIES, at % KEYS]);
        let (values, fill) = match self.form {
            Form::Added(_) => {
                let added = Vec::from_iter(places.map(|place| self.masked(0., place)));
                (floats(self.dtype, &added, &dims), None)
            }
            Form::Filled(fill) => {
                let hidden = places.map(|[s, query, key]| (self.hides)(s, query, key).into());
                let values = Input::new(hidden.collect(), DType::U8, &dims);
                (values, Some(floats(DType::F32, &[fill], &[])))
            }
        };
        let values = values.seen(|mut mask| {
            (mask.dims[1], mask.strides[1]) = (HEADS, 0);
            mask
        });
        Mask { values, fill }
    }

    /// Returns how many of the results are NaN.
    fn check(&self, units: usize) -> usize {
        let [of_q, of_k] = [[HEADS, QUERIES], [1, KEYS]].map(|[h, n]| [BATCH, h, n, self.size]);
        let input = |at: usize, dims| floats(self.dtype, &self.operands[at], dims);
        let (inputs, has) = AttentionInputs {
            masks: [Some(self.mask()), None, None],
            ..AttentionInputs::plain(input(0, &of_q), input(1, &of_k), input(2, &of_k))
        }
        .into_list();
        let settings = Attention {
            nan_if_hidden: true,
            ..Attention::plain(SCALE.into())
        };
        let tune = |target: &mut Target| {
            target.arch.compute_units = units;
            target.tuning.forced.attention = Some(AttentionAlgo::Prefill);
            target.tuning.attention.min_keys_per_split = 32;
            target.tuning.attention.min_products_to_scan_mask = 0;
        };
        let got = run(tune, Kind::Attention(settings, has), &inputs, &of_q);
        // One of them is the scan.
        assert_eq!(got.launches, if units == ONE_UNIT { 2 } else { 3 });
        let tolerance = if self.dtype == DType::F16 { 6e-3 } else { 1e-5 };
        let wanted = (0..BATCH * HEADS * QUERIES).flat_map(|row| self.wanted_row(row));
        for (at, (got, wanted)) in got.values.iter().zip(wanted).enumerate() {
            assert!(
                (got - wanted).abs() <= tolerance || got.is_nan() && wanted.is_nan(),
                "{:?}, element {at}: {got}, not {wanted}",
                (self.dtype, self.size, self.form)
            );
        }
        got.values.iter().filter(|value| value.is_nan()).count()
    }
}

#[test]
fn masks_of_each_shape_and_form() {
    let forms = [
        Form::Added(0.),
        Form::Filled(HIDDEN),
        Form::Added(1.),
        Form::Filled(-2.),
    ];
    let kernels = [(DType::F32, 40), (DType::F16, 8), (DType::F32, 72)];
    let mut kernels = kernels
        .into_iter()
        .cycle()
        .zip([ONE_UNIT, MANY_UNITS].into_iter().cycle());
    for hides in SHAPES {
        for (form, ((dtype, size), units)) in forms.into_iter().zip(&mut kernels) {
            Case::new(dtype, size, form, hides).check(units);
        }
    }
}

#[test]
fn a_hidden_nan_or_infinity_spoils_what_it_does_in_the_single_ops() {
    let (added, filled) = (Form::Added(0.), Form::Filled(HIDDEN));
    let rows = HEADS * QUERIES;
    for (dtype, form, operand, value, spoiled) in [
        (DType::F32, added, 1, f64::NAN, 8 * rows),
        (DType::F32, filled, 1, f64::NAN, 0),
        (DType::F16, added, 2, f64::INFINITY, rows),
        (DType::F32, filled, 2, f64::NAN, rows),
    ] {
        let mut case = Case::new(dtype, 8, form, CAUSAL);
        *case.operands[operand].last_mut().unwrap() = value;
        for units in [ONE_UNIT, MANY_UNITS] {
            assert_eq!(case.check(units), spoiled, "{form:?} {operand} {value}");
        }
    }
}

#[test]
fn so_does_a_hidden_score_that_overflows() {
    let mut case = Case::new(DType::F32, 8, Form::Added(0.), CAUSAL);
    let [q, k, _] = &mut case.operands;
    for operand in [&mut *q, k] {
        operand.iter_mut().skip(7).step_by(8).for_each(|x| *x = 0.);
        *operand.last_mut().unwrap() = 1e9;
    }
    *q.last_mut().unwrap() = 1e35;
    assert_eq!(case.check(ONE_UNIT), 8);
}
