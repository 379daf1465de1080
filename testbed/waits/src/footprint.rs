//! What one instruction touches, loads and waits for, and when it may not follow a load.

use crate::registers::{Part, Span};
use std::fmt;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Generation {
    Gfx9,
    Gfx10,
    Gfx11,
    Gfx12,
}

impl Generation {
    /// Of a target such as `gfx1100`.
    pub fn of(target: &str) -> Self {
        match target.get(..5) {
            Some("gfx10") => Self::Gfx10,
            Some("gfx11") => Self::Gfx11,
            Some("gfx12") => Self::Gfx12,
            _ => Self::Gfx9,
        }
    }

    pub(crate) fn has_d16_hazard(self) -> bool {
        self >= Self::Gfx11
    }
}

/// Until gfx12, `lgkmcnt` is the sum of the last two. From gfx10, stores have a counter of their
/// own; it guards no register, so it is not here.
#[derive(Clone, Copy, PartialEq)]
pub enum Counter {
    Vector,
    Lds,
    Scalar,
}

impl Counter {
    pub const ALL: [Self; 3] = [Self::Vector, Self::Lds, Self::Scalar];

    /// A wave stalls rather than have more than this outstanding.
    pub fn capacity(self, generation: Generation) -> usize {
        match (self, generation) {
            (Self::Lds, Generation::Gfx9) => 15,
            _ => 63,
        }
    }

    fn name(self, generation: Generation) -> &'static str {
        match (self, generation) {
            (Self::Vector, Generation::Gfx12) => "loadcnt",
            (Self::Lds, Generation::Gfx12) => "dscnt",
            (Self::Scalar, Generation::Gfx12) => "kmcnt",
            (Self::Vector, _) => "vmcnt",
            _ => "lgkmcnt",
        }
    }
}

/// The way to memory that an instruction takes.
#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Vector,
    Lds,
    Scalar,
    /// Vector memory or LDS, as each lane's address says.
    Flat,
}

#[derive(Clone, Default)]
pub struct Footprint {
    /// All the operands but `result`.
    operands: Vec<Span>,
    unit: Option<Unit>,
    /// What the instruction writes when it completes.
    pub result: Option<Span>,
    /// The counters that it raises until then.
    pub raises: &'static [Counter],
    /// Whether it completes in turn with the others on those counters.
    pub in_order: bool,
    /// For each counter, how many accesses it leaves outstanding.
    pub waits: [Option<u8>; 3],
}

impl Footprint {
    pub fn parse(text: &str, generation: Generation) -> Self {
        let mut words = text
            .split([' ', '\t', ',', '(', ')', '|', '-'])
            .filter(|word| !word.is_empty());
        let name = words.next().unwrap_or_default();
        let words: Vec<_> = words.collect();
        if name.starts_with("s_wait") {
            return Self {
                waits: waits(name, &words),
                ..Self::default()
            };
        }
        let mut operands: Vec<_> = words.iter().copied().filter_map(Span::parse).collect();
        let Some(unit) = unit(name) else {
            return Self {
                operands,
                ..Self::default()
            };
        };
        let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        let asks_for_old_value =
            |word: &&str| matches!(*word, "glc" | "sc0") || word.contains("RETURN");
        let returns = has(&["_load", "_read", "_rtn", "permute", "swizzle", "time"])
            || has(&["_atomic"]) && words.iter().any(asks_for_old_value);
        let to_lds = has(&["_load_lds"]) || words.contains(&"lds");
        let half = match has(&["d16_hi"]) {
            true => Part::High,
            false => Part::Low,
        };

        let mut result = None;
        if returns && !to_lds && !operands.is_empty() {
            let span = result.insert(operands[0]);
            if has(&["d16"]) {
                span.part = half;
            }
            // A buffer atomic's result replaces its operand.
            if !name.starts_with("buffer_atomic") {
                operands.remove(0);
            }
        } else if has(&["_b8", "_b16", "_byte", "_short"]) {
            // A narrow store reads half of its last vector operand, or of a buffer store's first.
            let data = match name.starts_with("buffer_") {
                true => Some(0),
                false => operands.iter().rposition(|span| span.is_vector()),
            };
            if let Some(data) = data.and_then(|index| operands.get_mut(index)) {
                data.part = half;
            }
        }
        let counts_as_load = returns || generation == Generation::Gfx9 || name == "global_inv";
        Self {
            operands,
            unit: Some(unit),
            result,
            raises: match (unit, counts_as_load) {
                (Unit::Vector, true) => &[Counter::Vector],
                (Unit::Vector, false) => &[],
                (Unit::Flat, true) => &[Counter::Vector, Counter::Lds],
                (Unit::Lds | Unit::Flat, _) => &[Counter::Lds],
                (Unit::Scalar, _) => &[Counter::Scalar],
            },
            in_order: match unit {
                Unit::Scalar => false,
                Unit::Flat => generation > Generation::Gfx9,
                _ => true,
            },
            waits: [None; 3],
        }
    }

    pub fn touched(&self) -> impl Iterator<Item = Span> + '_ {
        self.operands.iter().copied().chain(self.result)
    }

    /// What is left of this instruction while it is outstanding.
    pub fn access(&self, address: u64) -> Access {
        Access {
            address,
            unit: self.unit,
            result: self.result,
        }
    }

    /// What goes wrong if this instruction runs while `earlier` is outstanding on `counter`.
    pub fn conflict(
        &self,
        earlier: &Access,
        counter: Counter,
        generation: Generation,
    ) -> Option<Conflict> {
        let loaded = earlier.result?;
        let same_unit = self.unit == earlier.unit;
        // From gfx12, vector loads are counted in turn, but may write their registers out of turn.
        let writes_in_turn = same_unit
            && match self.unit {
                Some(Unit::Lds) => true,
                Some(Unit::Vector) => generation < Generation::Gfx12,
                _ => false,
            };
        let overwrites = |span: Span| span.shares_bits(loaded) && !writes_in_turn;
        let too_early = self.operands.iter().any(|span| span.shares_bits(loaded))
            || self.result.is_some_and(overwrites);
        let d16 = generation.has_d16_hazard()
            && loaded.part != Part::Whole
            && !same_unit
            && self.touched().any(|span| span.shares_a_register(loaded));
        (too_early || d16).then(|| Conflict {
            load: earlier.address,
            register: loaded,
            counter: counter.name(generation),
            d16,
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Access {
    address: u64,
    unit: Option<Unit>,
    pub result: Option<Span>,
}

/// An instruction came before the wait for a load.
pub struct Conflict {
    /// The load's address.
    pub load: u64,
    register: Span,
    counter: &'static str,
    /// The load is of half a register, on hardware where it can disturb the other half too.
    pub d16: bool,
}

impl fmt::Display for Conflict {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (register, counter) = (self.register, self.counter);
        let (kind, what) = match self.d16 {
            true => ("16-bit load hazard", "the register that holds "),
            false => ("missing wait", ""),
        };
        write!(
            formatter,
            "{kind}: {what}{register} is touched before {counter} shows that its load is complete"
        )
    }
}

fn unit(name: &str) -> Option<Unit> {
    const SCALAR: [&str; 4] = ["s_load", "s_buffer_load", "s_mem", "s_sendmsg_rtn"];
    const UNCOUNTED: [&str; 4] = ["buffer_gl", "buffer_inv", "buffer_wbinvl1", "ds_nop"];
    let among = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
    match name.split('_').next()? {
        _ if among(&UNCOUNTED) => None,
        "global" | "buffer" | "scratch" => Some(Unit::Vector),
        "flat" => Some(Unit::Flat),
        "ds" => Some(Unit::Lds),
        _ => among(&SCALAR).then_some(Unit::Scalar),
    }
}

fn waits(name: &str, words: &[&str]) -> [Option<u8>; 3] {
    let number = |word: &str| match word.strip_prefix("0x") {
        Some(digits) => u16::from_str_radix(digits, 16).ok(),
        None => word.parse().ok(),
    };
    let last = words.last().copied().and_then(number);
    let named = |counter| {
        let position = words.iter().position(|word| *word == counter)?;
        number(words.get(position + 1)?)
    };
    let counts = match name {
        "s_waitcnt" => [named("vmcnt"), named("lgkmcnt"), named("lgkmcnt")],
        "s_waitcnt_vmcnt" | "s_wait_loadcnt" => [last, None, None],
        "s_waitcnt_lgkmcnt" => [None, last, last],
        "s_wait_dscnt" | "s_wait_storecnt_dscnt" => [None, last, None],
        "s_wait_loadcnt_dscnt" => [last.map(|both| both >> 8), last, None],
        "s_wait_kmcnt" => [None, None, last],
        "s_wait_idle" => [Some(0); 3],
        _ => [None; 3],
    };
    counts.map(|count| Some(count? as u8 & 63))
}
