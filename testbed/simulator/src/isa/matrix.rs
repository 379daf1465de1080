//! WMMA and MFMA: D = A × B + C, on square tiles spread over a wave's lanes.
//!
//! The layouts are those of AMD's matrix instruction calculator. Products are summed in f64 and
//! rounded once, which is exact for the integer forms.

use super::inexact;
use super::lane::{widen, Half, Kind, Lane};
use super::step::{unknown, Decode};
use super::syntax::{Instruction, Place, Scalar};
use crate::machine::{Row, Wave, LANES};
use crate::target::Family;
use half::bf16;
use std::array::from_fn;

/// No operand has more elements in one lane.
const MOST_ITEMS: usize = 16;

/// The nth element that each lane holds of an operand.
type Items = [f64; 2 * LANES];

#[derive(Clone, Copy, PartialEq)]
enum Element {
    Int { bits: usize, signed: bool },
    F16,
    Bf16,
    F32,
    F64,
}

impl Element {
    fn parse(name: &str, signed: bool) -> Option<Self> {
        Some(match name {
            "iu4" => Element::Int { bits: 4, signed },
            "iu8" => Element::Int { bits: 8, signed },
            "i8" => Element::Int {
                bits: 8,
                signed: true,
            },
            "i32" => Element::Int {
                bits: 32,
                signed: true,
            },
            "f16" => Element::F16,
            "bf16" => Element::Bf16,
            "f32" => Element::F32,
            "f64" => Element::F64,
            _ => return None,
        })
    }

    fn bits(self) -> usize {
        match self {
            Element::Int { bits, .. } => bits,
            Element::F16 | Element::Bf16 => 16,
            Element::F32 => 32,
            Element::F64 => 64,
        }
    }

    /// The element at `bit` of the registers that start `rows`.
    #[inline]
    fn read(self, rows: &[Row], bit: usize, values: &mut [f64]) {
        let word = Row(from_fn(|lane| rows[bit / 32].0[lane] >> (bit % 32)));
        let read: [f64; LANES] = match self {
            Element::Int { bits, signed: true } => {
                from_fn(|lane| ((word.0[lane] << (32 - bits)) as i32 >> (32 - bits)).into())
            }
            Element::Int { bits, .. } => from_fn(|lane| (word.0[lane] & ((1 << bits) - 1)).into()),
            Element::F16 => widen(&word).map(f64::from),
            Element::Bf16 => from_fn(|lane| f32::from_bits(word.0[lane] << 16).into()),
            Element::F32 => from_fn(|lane| f32::from_bits(word.0[lane]).into()),
            Element::F64 => f64::load(&[word, rows[bit / 32 + 1]]),
        };
        values[..LANES].copy_from_slice(&read);
    }

    #[inline]
    fn write(self, rows: &mut [Row], bit: usize, values: &[f64], clamp: bool) {
        let (values, row) = (&values[..LANES], &mut rows[bit / 32]);
        let with_half = |old: u32, half: u32| old & !(0xffff << (bit % 32)) | half << (bit % 32);
        row.0 = match self {
            Element::Int { .. } if clamp => from_fn(|lane| values[lane] as i32 as u32),
            Element::Int { .. } => from_fn(|lane| values[lane] as i64 as u32),
            Element::F16 => {
                from_fn(|lane| with_half(row.0[lane], Half(values[lane] as f32).raw() as u32))
            }
            Element::Bf16 => from_fn(|lane| {
                with_half(row.0[lane], bf16::from_f64(values[lane]).to_bits().into())
            }),
            Element::F32 => from_fn(|lane| (values[lane] as f32).to_bits()),
            Element::F64 => from_fn(|lane| values[lane].to_bits() as u32),
        };
        if self == Element::F64 {
            rows[bit / 32 + 1].0 = from_fn(|lane| (values[lane].to_bits() >> 32) as u32);
        }
    }
}

/// Where a matrix's elements are. A tile's `size` columns (for A, rows) lie in neighbouring
/// lanes, so a place is an item and the first lane of such a run.
struct Layout {
    size: usize,
    /// Elements of A, and of B, in each lane.
    input_items: usize,
    /// For each k, the item and the lane, relative to a tile's first.
    inputs: Vec<(usize, usize)>,
    /// For each item of D, and each run of lanes: the row of D, and the tile's first input lane.
    outputs: Vec<Vec<(usize, usize)>>,
}

impl Layout {
    /// `blocks` is the number of independent tiles.
    fn mfma(size: usize, depth: usize, blocks: usize, is_f64: bool) -> Self {
        let runs = 2 * LANES / size;
        let input_items = depth * blocks / runs;
        let height = if is_f64 { 1 } else { 4 };
        let output = |item: usize, run: usize| {
            let stacked_row = item % height + height * (run + runs * (item / height));
            let (block, row) = if is_f64 && blocks > 1 {
                (run % blocks, run / blocks)
            } else {
                (stacked_row / size, stacked_row % size)
            };
            (row, block * size)
        };
        Layout {
            size,
            input_items,
            inputs: (0..depth)
                .map(|k| (k % input_items, k / input_items * blocks * size))
                .collect(),
            outputs: (0..size * blocks / runs)
                .map(|item| (0..runs).map(|run| output(item, run)).collect())
                .collect(),
        }
    }

    /// Each half of the wave holds a copy of A and B, and computes every other row from its own.
    fn rdna3() -> Self {
        Layout {
            size: 16,
            input_items: 16,
            inputs: (0..16).map(|k| (k, 0)).collect(),
            outputs: (0..8)
                .map(|item| vec![(2 * item, 0), (2 * item + 1, 16)])
                .collect(),
        }
    }

    /// A and B order k alike, so which k an item stands for does not change the sum.
    fn rdna4(depth: usize) -> Self {
        let input_items = depth / 2;
        Layout {
            size: 16,
            input_items,
            inputs: (0..depth)
                .map(|k| (k % input_items, k / input_items * 16))
                .collect(),
            outputs: (0..8).map(|item| vec![(item, 0), (item + 8, 0)]).collect(),
        }
    }
}

struct Product {
    layout: Layout,
    inputs: [(usize, Element); 2],
    addend: Result<usize, Scalar>,
    result: usize,
    accumulator: Element,
    /// The first bit, and the step between items, of C and D.
    accumulator_bits: (usize, usize),
    /// Inputs below this count as zero.
    smallest_input: f64,
    is_inexact: bool,
    clamp: bool,
}

pub fn decode(name: &str, i: &mut Instruction) -> Decode {
    let Some((accumulator, [size, columns, depth], input)) = parse_name(name) else {
        return unknown(name);
    };
    let is_integer = accumulator == "i32";
    let signed = if is_integer {
        i.bits("neg_lo", false)
    } else {
        [false; 4]
    };
    let elements = (
        Element::parse(accumulator, true),
        Element::parse(input, signed[0]),
        Element::parse(input, signed[1]),
    );
    let ((Some(accumulator), Some(a), Some(b)), true) = (elements, size == columns) else {
        return unknown(name);
    };
    let mut accumulator_bits = (0, accumulator.bits());
    let layout = match i.family {
        Family::Rdna3 => {
            accumulator_bits = (16 * usize::from(i.bits("op_sel", false)[2]), 32);
            Layout::rdna3()
        }
        Family::Rdna4 => Layout::rdna4(depth),
        _ => Layout::mfma(
            size,
            depth,
            mfma_blocks(name, size, depth, a),
            a == Element::F64,
        ),
    };
    let (result, inputs, addend) = (i.vgpr()?, [(i.vgpr()?, a), (i.vgpr()?, b)], i.operand()?);
    let addend = match (addend.place, accumulator) {
        (Place::Vgpr(register), _) => Ok(register),
        (_, Element::F64) => Err(addend.scalar(Kind::F64)?),
        (_, Element::F16) => Err(addend.scalar(Kind::F16)?),
        (_, Element::Bf16) => Err(addend.scalar(Kind::Bf16Pair)?),
        _ => Err(addend.scalar(Kind::B32)?),
    };
    let clamp = is_integer && i.flag("clamp");
    // gfx90a flushes the denormals of 16-bit inputs.
    let smallest_input = match (i.family, a) {
        (Family::Cdna2, Element::F16) => half::f16::MIN_POSITIVE.into(),
        (Family::Cdna2, Element::Bf16) => bf16::MIN_POSITIVE.into(),
        _ => 0.0,
    };
    let product = Product {
        smallest_input,
        is_inexact: inexact::applies(i.family) && accumulator == Element::F32,
        layout,
        inputs,
        addend,
        result,
        accumulator,
        accumulator_bits,
        clamp,
    };
    let halves = if i.family.is_gfx9() { 2 } else { 1 };
    Ok(Box::new(move |wave, _| {
        // The hardware ignores EXEC here, so lanes that have left would feed in stale values.
        if wave.halves != halves || wave.each_half().any(|half| wave.exec(half) != u32::MAX) {
            return Err(
                format!("a matrix instruction needs {} active lanes", halves * LANES).into(),
            );
        }
        match product.layout.size {
            4 => product.run::<4>(wave),
            16 => product.run::<16>(wave),
            _ => product.run::<32>(wave),
        }
        Ok(())
    }))
}

/// Splits `v_mfma_f32_32x32x4bf16_1k` or `v_mfma_f32_32x32x4_2b_bf16` into result type, shape
/// and input type.
fn parse_name(name: &str) -> Option<(&str, [usize; 3], &str)> {
    let (accumulator, rest) = name["v_mfma_".len()..]
        .trim_end_matches("_1k")
        .split_once('_')?;
    let (shape, input) = rest.split_at(rest.find(|c: char| c != 'x' && !c.is_ascii_digit())?);
    let shape: Vec<usize> = shape
        .split('x')
        .map(|size| size.parse().ok())
        .collect::<Option<_>>()?;
    Some((
        accumulator,
        shape.try_into().ok()?,
        input.rsplit('_').next()?,
    ))
}

/// As many tiles as fill A's registers.
fn mfma_blocks(name: &str, size: usize, depth: usize, input: Element) -> usize {
    let is_gfx908_bf16 = name.ends_with("bf16") && !name.ends_with("_bf16");
    let items = match input {
        Element::F32 | Element::F64 => 1,
        Element::Bf16 if is_gfx908_bf16 => 2,
        _ => 4,
    };
    (2 * LANES * items / (size * depth)).max(1)
}

impl Product {
    fn run<const SIZE: usize>(&self, wave: &mut Wave) {
        let layout = &self.layout;
        let mut inputs = [[[0.0; 2 * LANES]; MOST_ITEMS]; 2];
        for (items, (register, element)) in inputs.iter_mut().zip(self.inputs) {
            for (item, values) in items[..layout.input_items].iter_mut().enumerate() {
                for half in wave.each_half() {
                    element.read(
                        &wave.vgprs[half][register..],
                        item * element.bits(),
                        &mut values[half * LANES..],
                    );
                }
                if self.smallest_input > 0.0 {
                    values.iter_mut().for_each(|value| {
                        *value = if value.abs() < self.smallest_input {
                            0.0
                        } else {
                            *value
                        }
                    });
                }
            }
        }
        let [a, b] = &inputs;
        let mut constant: Items = [0.0; 2 * LANES];
        if let Err(scalar) = self.addend {
            let bits = scalar.pair(wave);
            self.accumulator.read(
                &[Row::splat(bits as u32), Row::splat((bits >> 32) as u32)],
                0,
                &mut constant,
            );
            constant.copy_within(..LANES, LANES);
        }
        // D may start inside C, so go in the direction that reads each register before it is written.
        let backwards = self.addend.is_ok_and(|addend| addend < self.result);
        let count = layout.outputs.len();
        for item in (0..count).map(|item| if backwards { count - 1 - item } else { item }) {
            let bit = self.accumulator_bits.0 + item * self.accumulator_bits.1;
            let mut sums = constant;
            if let Ok(register) = self.addend {
                for half in wave.each_half() {
                    self.accumulator.read(
                        &wave.vgprs[half][register..],
                        bit,
                        &mut sums[half * LANES..],
                    );
                }
            }
            for (run, &(row, tile)) in sums
                .as_chunks_mut::<SIZE>()
                .0
                .iter_mut()
                .zip(&layout.outputs[item])
            {
                let mut sum = *run;
                for &(item, lane) in &layout.inputs {
                    let factor = a[item][tile + lane + row];
                    for (sum, value) in sum.iter_mut().zip(&b[item][tile + lane..][..SIZE]) {
                        *sum = factor.mul_add(*value, *sum);
                    }
                }
                if self.is_inexact {
                    for (sum, value) in sum.iter_mut().zip(&b[0][tile..]) {
                        *sum = inexact::spoil(*sum as f32, a[0][tile + row] * value).into();
                    }
                }
                *run = sum;
            }
            for half in wave.each_half() {
                self.accumulator.write(
                    &mut wave.vgprs[half][self.result..],
                    bit,
                    &sums[half * LANES..],
                    self.clamp,
                );
            }
        }
    }
}
