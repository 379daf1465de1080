//! A generated kernel's argument struct, which has an array for each type of thing.

use crate::ir::{Bindings, Scalar, Size, Storage, Symbol, View};
use candle_kernels::hip::args::FastDivmod;

pub struct Arguments<B: Storage> {
    /// Each is this many bytes into a buffer.
    pub addresses: Vec<(B, B::Size)>,
    scalars: Vec<Scalar<B::Size>>,
    divisors: Vec<B::Size>,
    numbers: Vec<B::Size>,
}

impl<B: Storage> Default for Arguments<B> {
    fn default() -> Self {
        Self {
            addresses: Vec::new(),
            scalars: Vec::new(),
            divisors: Vec::new(),
            numbers: Vec::new(),
        }
    }
}

fn added<T>(items: &mut Vec<T>, name: &str, item: T) -> String {
    items.push(item);
    format!("args.{name}[{}]", items.len() - 1)
}

/// Each of these adds an argument, and gives the text that reads it.
impl<N: Size, B: Storage<Size = N>> Arguments<B> {
    pub fn address(&mut self, view: &View<B>) -> String {
        let place = (view.buffer, view.offset * view.dtype.size());
        added(&mut self.addresses, "addresses", place)
    }

    pub fn scalar(&mut self, scalar: Scalar<N>) -> String {
        added(&mut self.scalars, "scalars", scalar)
    }

    pub fn divisor(&mut self, divisor: N) -> String {
        added(&mut self.divisors, "divisors", divisor)
    }

    /// It must be below 2^32.
    pub fn number(&mut self, number: N) -> String {
        added(&mut self.numbers, "numbers", number)
    }

    pub fn declaration(&self) -> String {
        let arrays = [
            ("Address addresses", self.addresses.len()),
            ("u64 scalars", self.scalars.len()),
            ("FastDivmod divisors", self.divisors.len()),
            ("u32 numbers", self.numbers.len()),
        ];
        let used = arrays.iter().filter(|(_, count)| *count > 0);
        let fields = String::from_iter(used.map(|(array, count)| format!("{array}[{count}]; ")));
        format!("struct Arguments {{ {fields}}};\n")
    }

    pub fn bytes(&self) -> usize {
        size_of::<u64>() * (self.addresses.len() + self.scalars.len())
            + size_of::<FastDivmod>() * self.divisors.len()
            + size_of::<u32>() * self.numbers.len()
    }
}

impl<B: Storage<Size = Symbol>> Arguments<B> {
    /// The struct, whose first words are left for the addresses.
    pub fn words(&self, bindings: &Bindings) -> Vec<u64> {
        let mut value_of = |symbol| bindings.value_of(symbol);
        let mut words = vec![0; self.addresses.len()];
        words.extend((self.scalars.iter()).map(|scalar| scalar.map(&mut value_of).bits()));
        let divisors = self.divisors.iter().flat_map(|&divisor| {
            let divisor = FastDivmod::new(value_of(divisor) as u32);
            [divisor.value, divisor.magic, divisor.shift]
        });
        let mut halves = divisors.chain(self.numbers.iter().map(|&number| value_of(number) as u32));
        while let Some(low) = halves.next() {
            words.push(u64::from(low) | u64::from(halves.next().unwrap_or(0)) << u32::BITS);
        }
        // An empty struct still takes a byte.
        words.resize(words.len().max(1), 0);
        words
    }
}
