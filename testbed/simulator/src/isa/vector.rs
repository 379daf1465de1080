//! Turns a function of one lane into a vector instruction.
//!
//! The function is compiled into a loop over 32 lanes. All that varies by encoding (scalar
//! sources, SDWA, `op_sel`, DPP, input and output modifiers, EXEC) is applied here, around it.

use super::dpp::Dpp;
use super::lane::{widen, Flag, Half, Kind, Lane, Pair};
use super::step::{Decode, Step};
use super::syntax::{Field, Instruction, Operand, Place, Scalar};
use crate::machine::{sgpr, vgpr, Row, Wave, LANES};

/// Takes three sources and a mask, fills the result, and returns a mask.
type Kernel = Box<dyn Fn(&Pair, &Pair, &Pair, u32, &mut Pair) -> u32 + Send + Sync>;

pub trait Function: Send + Sync + 'static {}
impl<T: Send + Sync + 'static> Function for T {}

struct Signature {
    result: Kind,
    sources: [Kind; 3],
    reads_mask: bool,
    writes_mask: bool,
}

impl Instruction<'_> {
    pub fn unary<A: Lane, D: Lane>(&mut self, f: impl Fn(A) -> D + Function) -> Decode {
        self.with_masks(move |a, (), (), ()| (f(a), ()))
    }

    pub fn binary<A: Lane, B: Lane, D: Lane>(
        &mut self,
        f: impl Fn(A, B) -> D + Function,
    ) -> Decode {
        self.with_masks(move |a, b, (), ()| (f(a, b), ()))
    }

    pub fn ternary<A: Lane, B: Lane, C: Lane, D: Lane>(
        &mut self,
        f: impl Fn(A, B, C) -> D + Function,
    ) -> Decode {
        self.with_masks(move |a, b, c, ()| (f(a, b, c), ()))
    }

    /// The operands are, where their type is not `()`: result, mask out, sources, mask in.
    pub fn with_masks<A: Lane, B: Lane, C: Lane, In: Flag, D: Lane, Out: Flag>(
        &mut self,
        f: impl Fn(A, B, C, In) -> (D, Out) + Function,
    ) -> Decode {
        let signature = Signature {
            result: D::KIND,
            sources: [A::KIND, B::KIND, C::KIND],
            reads_mask: In::PRESENT,
            writes_mask: Out::PRESENT,
        };
        let kernel: Kernel = Box::new(move |a, b, c, mask_in, result| {
            let (a, b, c) = (A::load(a), B::load(b), C::load(c));
            let (mut values, mut mask_out) = ([D::default(); LANES], 0);
            for lane in 0..LANES {
                let (value, flag) = f(
                    a[lane],
                    b[lane],
                    c[lane],
                    In::from_bit(mask_in & (1 << lane) != 0),
                );
                values[lane] = value;
                mask_out |= u32::from(flag.bit()) << lane;
            }
            D::store(&values, result);
            mask_out
        });
        build(self, signature, kernel)
    }
}

fn build(i: &mut Instruction, signature: Signature, kernel: Kernel) -> Decode {
    let mut result = (signature.result != Kind::Absent)
        .then(|| i.operand())
        .transpose()?;
    let mask_out = signature.writes_mask.then(|| i.sgpr()).transpose()?;
    let kinds = signature
        .sources
        .into_iter()
        .filter(|&kind| kind != Kind::Absent);
    let mut operands = kinds.map(|_| i.operand()).collect::<Decode<Vec<_>>>()?;
    let mask_in = if signature.reads_mask {
        i.scalar(Kind::B64)?
    } else {
        Scalar::Constant(0)
    };

    let high = i.list("op_sel").unwrap_or_default();
    for (operand, _) in operands
        .iter_mut()
        .chain(&mut result)
        .zip(high)
        .filter(|(_, high)| *high != 0)
    {
        operand.field = Field::HIGH;
    }
    for (operand, selector) in operands.iter_mut().zip(["src0_sel", "src1_sel"]) {
        operand.field = sdwa_field(i, selector)?.unwrap_or(operand.field);
    }
    let dpp = Dpp::take(i, &mut operands[0], signature.sources[0])?;
    let destination = result
        .map(|result| Destination::new(i, result, signature.result))
        .transpose()?;
    let mut sources = [Source::Register(0); 3];
    for (index, operand) in operands.into_iter().enumerate() {
        sources[index] = Source::new(operand, signature.sources[index])?;
    }

    let operation = Operation {
        kernel,
        sources,
        destination,
        mask_in,
        mask_out,
    };
    let step = operation.into_step(signature.reads_mask);
    Ok(match dpp {
        Some(dpp) => dpp.around(step),
        None => step,
    })
}

fn sdwa_field(i: &mut Instruction, selector: &str) -> Decode<Option<Field>> {
    let byte = |index: u8| Field {
        shift: 8 * index,
        bits: 8,
    };
    Ok(Some(match i.modifier(selector) {
        None => return Ok(None),
        Some("DWORD") => Field::WHOLE,
        Some("WORD_0") => Field::LOW,
        Some("WORD_1") => Field::HIGH,
        Some("BYTE_0") => byte(0),
        Some("BYTE_1") => byte(1),
        Some("BYTE_2") => byte(2),
        Some("BYTE_3") => byte(3),
        Some(other) => return Err(format!("unknown {selector}:{other}")),
    }))
}

struct Operation {
    kernel: Kernel,
    sources: [Source; 3],
    destination: Option<Destination>,
    mask_in: Scalar,
    mask_out: Option<u8>,
}

#[inline(always)]
fn pair(rows: &[Row], register: usize) -> &Pair {
    rows[register..]
        .first_chunk()
        .expect("the register file has a row after every operand")
}

impl Operation {
    fn into_step(self, reads_mask: bool) -> Step {
        use Source::Register;
        match (self.sources, self.destination, self.mask_out) {
            (
                _,
                Some(
                    destination @ Destination {
                        place: Place::Sgpr(register),
                        ..
                    },
                ),
                _,
            ) => {
                // A scalar float operation: any lane has the answer, whatever EXEC is.
                Box::new(move |wave, group| {
                    self.compute(wave, 0, &mut group.result);
                    destination.scale_and_clamp(&mut group.result);
                    wave.set_sgpr(register, group.result[0].0[0]);
                    Ok(())
                })
            }
            (
                [Register(a), Register(b), Register(c)],
                Some(Destination { plain: Some(d), .. }),
                None,
            ) if !reads_mask => Box::new(move |wave, group| {
                for half in wave.each_half() {
                    let exec = wave.exec(half);
                    let rows = &mut wave.vgprs[half];
                    (self.kernel)(
                        pair(rows, a),
                        pair(rows, b),
                        pair(rows, c),
                        0,
                        &mut group.result,
                    );
                    write_row(&mut rows[d], &group.result[0], exec);
                }
                Ok(())
            }),
            _ => Box::new(move |wave, group| {
                self.run(wave, &mut group.result);
                Ok(())
            }),
        }
    }

    #[inline(always)]
    fn run(&self, wave: &mut Wave, result: &mut Pair) {
        let mut mask = 0;
        for half in wave.each_half() {
            let exec = wave.exec(half);
            if exec != 0 {
                mask |= u64::from(self.compute(wave, half, result) & exec) << (LANES * half);
                if let Some(destination) = &self.destination {
                    destination.write(&mut wave.vgprs[half], result, exec);
                }
            }
        }
        wave.set_mask(self.mask_out.unwrap_or(sgpr::SINK), mask);
    }

    #[inline(always)]
    fn compute(&self, wave: &mut Wave, half: usize, result: &mut Pair) -> u32 {
        let a = self.sources[0].stage(wave, half, vgpr::STAGING);
        let b = self.sources[1].stage(wave, half, vgpr::STAGING + 2);
        let c = self.sources[2].stage(wave, half, vgpr::STAGING + 4);
        let mask = (self.mask_in.pair(wave) >> (LANES * half)) as u32;
        let rows = &wave.vgprs[half];
        (self.kernel)(pair(rows, a), pair(rows, b), pair(rows, c), mask, result)
    }
}

#[inline(always)]
fn write_row(register: &mut Row, value: &Row, exec: u32) {
    if exec == u32::MAX {
        *register = *value;
    } else {
        register.blend(value, exec);
    }
}

#[derive(Clone, Copy)]
enum Source {
    Register(usize),
    Word(Scalar),
    Modified {
        operand: Operand,
        scalar: Option<Scalar>,
        kind: Kind,
    },
}

impl Source {
    fn new(operand: Operand, kind: Kind) -> Decode<Self> {
        let modified =
            operand.field != Field::WHOLE || operand.widen || operand.absolute || operand.negate;
        Ok(match operand.place {
            Place::Vgpr(register) if !modified => Source::Register(register),
            Place::Vgpr(_) => Source::Modified {
                operand,
                scalar: None,
                kind,
            },
            _ if !modified && kind.rows() == 1 => Source::Word(operand.scalar(kind)?),
            _ => {
                let scalar = operand.scalar(if operand.widen { Kind::F16 } else { kind })?;
                Source::Modified {
                    operand,
                    scalar: Some(scalar),
                    kind,
                }
            }
        })
    }

    /// Returns the register that holds the value: the source itself, or `staging`.
    #[inline(always)]
    fn stage(&self, wave: &mut Wave, half: usize, staging: usize) -> usize {
        match self {
            Source::Register(register) => return *register,
            Source::Word(scalar) => wave.vgprs[half][staging] = Row::splat(scalar.word(wave)),
            Source::Modified {
                operand,
                scalar,
                kind,
            } => stage_modified(operand, *scalar, *kind, wave, half, staging),
        }
        staging
    }
}

fn stage_modified(
    operand: &Operand,
    scalar: Option<Scalar>,
    kind: Kind,
    wave: &mut Wave,
    half: usize,
    staging: usize,
) {
    let bits = scalar.map_or(0, |scalar| scalar.pair(wave));
    let rows = &mut wave.vgprs[half];
    for index in 0..kind.rows() {
        rows[staging + index] = match operand.place {
            Place::Vgpr(register) => rows[register + index],
            _ => Row::splat((bits >> (32 * index)) as u32),
        };
    }
    let top = &mut rows[staging + kind.rows() - 1];
    let Field { shift, bits } = operand.field;
    if operand.sign_extend {
        top.0
            .iter_mut()
            .for_each(|word| *word = ((*word << (32 - bits - shift)) as i32 >> (32 - bits)) as u32);
    } else if bits < 32 {
        top.0
            .iter_mut()
            .for_each(|word| *word = (*word & operand.field.mask()) >> shift);
    }
    if operand.widen {
        top.0 = widen(top).map(f32::to_bits);
    }
    if operand.absolute || operand.negate {
        let sign = 1 << (kind.bits().min(32) - 1);
        let (clear, flip) = (
            sign * u32::from(operand.absolute),
            sign * u32::from(operand.negate),
        );
        top.0
            .iter_mut()
            .for_each(|word| *word = *word & !clear ^ flip);
    }
}

#[derive(Clone, Copy)]
struct Destination {
    place: Place,
    /// The register, if the result just replaces it.
    plain: Option<usize>,
    kind: Kind,
    field: Field,
    /// The bits of the old value that stay.
    kept: u32,
    sign_extend: bool,
    scale: f32,
    clamp: bool,
}

impl Destination {
    fn new(i: &mut Instruction, operand: Operand, kind: Kind) -> Decode<Self> {
        let narrow = kind.bits() == 16;
        let (field, keeps, sign_extend) = match sdwa_field(i, "dst_sel")? {
            Some(field) => {
                let unused = i.modifier("dst_unused");
                (
                    field,
                    unused == Some("UNUSED_PRESERVE"),
                    unused == Some("UNUSED_SEXT"),
                )
            }
            None if operand.field == Field::HIGH => (Field::HIGH, true, false),
            None if narrow && !i.zeroes_high_half => (Field::LOW, true, false),
            None => (Field::WHOLE, false, false),
        };
        // On an integer result these stay untaken, which is an error, unless the decoder took them.
        let (mut scale, mut clamp) = (1.0, false);
        if matches!(kind, Kind::F16 | Kind::F32 | Kind::F64) {
            scale = i.number("mul")?.unwrap_or(1) as f32 / i.number("div")?.unwrap_or(1) as f32;
            clamp = i.flag("clamp");
        }
        let is_plain = field == Field::WHOLE && kind.rows() == 1 && scale == 1.0 && !clamp;
        if !matches!(operand.place, Place::Sgpr(_)) {
            operand.vgpr()?;
        }
        Ok(Destination {
            place: operand.place,
            plain: operand.vgpr().ok().filter(|_| is_plain),
            kind,
            field,
            kept: if keeps { !field.mask() } else { 0 },
            sign_extend,
            scale,
            clamp,
        })
    }

    #[inline(always)]
    fn write(&self, rows: &mut [Row], result: &mut Pair, exec: u32) {
        match (self.plain, self.place) {
            (Some(register), _) => write_row(&mut rows[register], &result[0], exec),
            (None, Place::Vgpr(register)) => {
                self.write_modified(&mut rows[register..], result, exec)
            }
            _ => {}
        }
    }

    fn write_modified(&self, rows: &mut [Row], result: &mut Pair, exec: u32) {
        self.scale_and_clamp(result);
        if self.field != Field::WHOLE {
            let Field { shift, bits } = self.field;
            let mask = if self.sign_extend {
                u32::MAX
            } else {
                self.field.mask()
            };
            for (new, old) in result[0].0.iter_mut().zip(&rows[0].0) {
                let extended = ((*new << (32 - bits)) as i32 >> (32 - bits - shift)) as u32;
                *new = extended & mask | old & self.kept;
            }
        }
        for (register, value) in rows.iter_mut().zip(&result[..self.kind.rows()]) {
            write_row(register, value, exec);
        }
    }

    #[inline(always)]
    fn scale_and_clamp(&self, result: &mut Pair) {
        if self.scale != 1.0 || self.clamp {
            self.apply_output_modifiers(result);
        }
    }

    #[inline(never)]
    fn apply_output_modifiers(&self, result: &mut Pair) {
        let adjust = |value: f64| match value * f64::from(self.scale) {
            value if !self.clamp => value,
            value if value > 0.0 => value.min(1.0),
            _ => 0.0,
        };
        let single = |value: f32| adjust(value.into()) as f32;
        match self.kind {
            Kind::F16 => Half::store(
                &Half::load(result).map(|value| Half(single(value.0))),
                result,
            ),
            Kind::F32 => f32::store(&f32::load(result).map(single), result),
            _ => f64::store(&f64::load(result).map(adjust), result),
        }
    }
}
