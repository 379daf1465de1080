//! Numbers that remember how they were used, so that one plan serves many lengths.
//!
//! The compiler computes with [`Symbol`]s as it would with integers. Each operation is written
//! down, and each comparison becomes a *guard*: the comparison with the answer that it had. If
//! other inputs pass all the guards, the compiler would have taken the same path for them. So a
//! plan that is found in the cache is always the one that compiling afresh would give.

use super::size::{Function, Size};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::cmp::Ordering;
use std::mem::ManuallyDrop;

/// The `slot` of a symbol that is the same for all inputs.
const CONSTANT: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub struct Symbol {
    /// What it is for the inputs that are being compiled.
    value: usize,
    /// Its place among the [`Bindings`].
    slot: u32,
}

struct Instruction {
    function: Function,
    operands: [Symbol; 2],
    /// For a guard, the result that it must have.
    expected: Option<usize>,
}

/// The inputs for which a computation on symbols holds, and how to find the symbols' values.
#[derive(Default)]
pub struct Guards {
    inputs: Vec<Symbol>,
    instructions: Vec<Instruction>,
}

/// The value of each symbol, for some inputs.
#[derive(Debug)]
pub struct Bindings(Vec<usize>);

#[derive(Default)]
struct Recording {
    instructions: Vec<Instruction>,
    /// The slots that the inputs take, which come before those of the instructions.
    input_slots: u32,
    known: FxHashMap<(Function, [(usize, u32); 2]), u32>,
}

thread_local! {
    /// It has no destructor, so it is still there when other thread-locals drop tensors.
    static RECORDING: ManuallyDrop<RefCell<Option<Recording>>> =
        const { ManuallyDrop::new(RefCell::new(None)) };
}

/// Runs `compute` on a symbol for each of `inputs`.
///
/// Equal inputs share a symbol, and 0 and 1 are constants. That turns the hundreds of numbers in a
/// layer into a few symbols, at the price of one more plan after a coincidence.
pub fn trace<T>(inputs: &[usize], compute: impl FnOnce(&[Symbol]) -> T) -> (T, Guards) {
    let mut slots = FxHashMap::default();
    let mut symbol_for = |value: usize| {
        let next = slots.len() as u32;
        let slot = match value {
            0 | 1 => CONSTANT,
            _ => *slots.entry(value).or_insert(next),
        };
        Symbol { value, slot }
    };
    let inputs: Vec<_> = inputs.iter().map(|&value| symbol_for(value)).collect();
    let recording = Recording {
        input_slots: slots.len() as u32,
        ..Recording::default()
    };
    RECORDING.with(|current| current.replace(Some(recording)));
    let result = compute(&inputs);
    let recording = RECORDING.with(|current| current.take());
    let instructions = recording.unwrap_or_default().instructions;
    let guards = Guards {
        inputs,
        instructions,
    };
    (result, guards)
}

impl Guards {
    /// `None` if the computation would have gone another way for these inputs.
    pub fn bind(&self, inputs: &[usize]) -> Option<Bindings> {
        (inputs.len() == self.inputs.len()).then_some(())?;
        let mut bindings = Bindings(Vec::with_capacity(self.instructions.len() + 32));
        for (&value, &symbol) in inputs.iter().zip(&self.inputs) {
            if symbol.slot as usize == bindings.0.len() {
                bindings.0.push(value);
            } else if bindings.value_of(symbol) != value {
                return None;
            }
        }
        for instruction in &self.instructions {
            let [a, b] = instruction.operands;
            let result =
                (instruction.function).evaluate(bindings.value_of(a), bindings.value_of(b));
            if instruction.expected.is_some_and(|was| was != result) {
                return None;
            }
            bindings.0.push(result);
        }
        Some(bindings)
    }
}

impl Bindings {
    #[inline]
    pub fn value_of(&self, symbol: Symbol) -> usize {
        let bound = self.0.get(symbol.slot as usize);
        bound.copied().unwrap_or(symbol.value)
    }
}

impl Symbol {
    const fn constant(value: usize) -> Self {
        Self {
            value,
            slot: CONSTANT,
        }
    }

    pub fn keep_distinct_variables(symbols: &mut Vec<Self>) {
        symbols.retain(|symbol| symbol.slot != CONSTANT);
        symbols.sort_unstable_by_key(|symbol| symbol.slot);
        symbols.dedup_by_key(|symbol| symbol.slot);
    }

    fn is_constant(self, value: usize) -> bool {
        self.slot == CONSTANT && self.value == value
    }

    /// The result, where it is the same whatever the symbols stand for.
    fn simplify(self, function: Function, other: Self) -> Option<Self> {
        use Function::*;
        let is_same = self.slot == other.slot;
        Some(match function {
            _ if is_same && self.slot == CONSTANT => {
                Self::constant(function.evaluate(self.value, other.value))
            }
            Add | Sub if other.is_constant(0) => self,
            Mul | Div if other.is_constant(1) => self,
            Add if self.is_constant(0) => other,
            Mul if self.is_constant(1) => other,
            Mul if self.is_constant(0) || other.is_constant(0) => Self::ZERO,
            Div | Rem if self.is_constant(0) => Self::ZERO,
            IsMultipleOf if self.is_constant(0) => Self::ONE,
            Equal | IsMultipleOf if is_same => Self::ONE,
            Less | Sub if is_same => Self::ZERO,
            Min | Max if is_same => self,
            _ => return None,
        })
    }
}

impl Size for Symbol {
    const ZERO: Self = Self::constant(0);
    const ONE: Self = Self::constant(1);

    fn apply(self, function: Function, other: Self) -> Self {
        if let Some(simple) = self.simplify(function, other) {
            return simple;
        }
        let (value, operands) = (function.evaluate(self.value, other.value), [self, other]);
        let is_guard = matches!(
            function,
            Function::Equal | Function::Less | Function::IsMultipleOf
        );
        let record = |recording: &mut Recording| {
            let next = recording.input_slots + recording.instructions.len() as u32;
            let key = (function, operands.map(|symbol| (symbol.value, symbol.slot)));
            let slot = *recording.known.entry(key).or_insert(next);
            if slot == next {
                recording.instructions.push(Instruction {
                    function,
                    operands,
                    expected: is_guard.then_some(value),
                });
            }
            slot
        };
        match RECORDING.with(|current| current.borrow_mut().as_mut().map(record)) {
            Some(slot) if !is_guard => Self { value, slot },
            _ => Self::constant(value),
        }
    }

    fn peek(self) -> usize {
        self.value
    }
}

impl From<usize> for Symbol {
    fn from(value: usize) -> Self {
        Self::constant(value)
    }
}

impl std::fmt::Debug for Symbol {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.value.fmt(f)
    }
}

impl<T: Copy + Into<Symbol>> PartialEq<T> for Symbol {
    fn eq(&self, other: &T) -> bool {
        self.apply(Function::Equal, (*other).into()).value == 1
    }
}

impl Eq for Symbol {}

/// Each operator asks only its own question, so that its guard is no stricter than it must be.
impl<T: Copy + Into<Symbol>> PartialOrd<T> for Symbol {
    fn partial_cmp(&self, other: &T) -> Option<Ordering> {
        Some(self.cmp(&(*other).into()))
    }

    fn lt(&self, other: &T) -> bool {
        self.apply(Function::Less, (*other).into()).value == 1
    }

    fn gt(&self, other: &T) -> bool {
        (*other).into().lt(self)
    }

    fn le(&self, other: &T) -> bool {
        !self.gt(other)
    }

    fn ge(&self, other: &T) -> bool {
        !self.lt(other)
    }
}

impl Ord for Symbol {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self < other, self > other) {
            (true, _) => Ordering::Less,
            (_, true) => Ordering::Greater,
            _ => Ordering::Equal,
        }
    }

    fn min(self, other: Self) -> Self {
        self.apply(Function::Min, other)
    }

    fn max(self, other: Self) -> Self {
        self.apply(Function::Max, other)
    }
}

macro_rules! operators {
    ($($operator:ident::$method:ident),*) => {$(
        impl<T: Into<Symbol>> std::ops::$operator<T> for Symbol {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.apply(Function::$operator, other.into())
            }
        }
    )*};
}

operators!(Add::add, Sub::sub, Mul::mul, Div::div, Rem::rem);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::testing::seeded;
    use proptest::prelude::*;

    /// Each step is an operation and two earlier values. Comparisons steer what follows.
    fn compute<N: Size>(steps: &[(u8, usize, usize)], inputs: &[N]) -> Vec<N> {
        let mut values = inputs.to_vec();
        for &(operation, a, b) in steps {
            let (a, b) = (values[a % values.len()], values[b % values.len()]);
            values.push(match operation {
                0 => a.saturating_add(b),
                1 => a.saturating_mul(b),
                2 => a.saturating_sub(b),
                3 => a.apply(Function::Div, b),
                4 => a.apply(Function::Rem, b),
                5 => a.max(b),
                6 if a <= b => a.min(b),
                7 if a == b => a / 2,
                8 if a.is_multiple_of(b) => a.div_ceil(3),
                _ => b.saturating_add(1),
            });
        }
        values
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn inputs_that_pass_the_guards_get_what_integers_give(
            steps in prop::collection::vec((0u8..9, 0usize..16, 0usize..16), 0..8),
            traced in prop::array::uniform2(0usize..9),
            others in prop::collection::vec(prop::array::uniform2(0usize..9), 16),
        ) {
            let (symbols, guards) = trace(&traced, |inputs| compute(&steps, inputs));
            prop_assert!(guards.bind(&traced).is_some());
            for inputs in others.iter().chain([&traced]) {
                if let Some(bindings) = guards.bind(inputs) {
                    let bound = symbols.iter().map(|&symbol| bindings.value_of(symbol));
                    prop_assert_eq!(Vec::from_iter(bound), compute(&steps, inputs));
                }
            }
        }
    }

    #[test]
    fn a_guard_admits_all_that_gives_the_same_answer() {
        let (doubled, guards) = trace(&[5], |inputs| (inputs[0] <= 100).then(|| inputs[0] * 2));
        let bound = |input| Some(guards.bind(&[input])?.value_of(doubled?));
        assert_eq!([7, 100, 101].map(bound), [Some(14), Some(200), None]);
    }
}
