//! The same C++ functions, built for the host and for the GPU, must give the same bits.

use crate::hip::{compile, open, rocm_path, Buffer, Module};
use crate::Random;
use std::ffi::{c_char, CStr};

const THREADS: usize = 128;
const INPUTS: usize = 128 * THREADS;
const UNIFORM_INPUTS: usize = 2048;

#[repr(C)]
struct Case {
    name: *const c_char,
    input: *const c_char,
    output: *const c_char,
    ulps: u64,
    apply: extern "C" fn(&[u64; 3]) -> u64,
}

/// A scalar or short vector type, by its name in `functions.hip`.
#[derive(Clone, Copy)]
struct Format {
    bits: u32,
    count: u32,
    /// `None` for an integer.
    mantissa: Option<u32>,
}

impl Format {
    fn parse(name: &str) -> Self {
        let (element, count) = name.split_once('x').unwrap_or((name, "1"));
        let mantissas = [("bf16", 7), ("f16", 10), ("f32", 23), ("f64", 52)];
        Format {
            bits: element
                .trim_start_matches(char::is_alphabetic)
                .parse()
                .unwrap(),
            count: count.parse().unwrap(),
            mantissa: mantissas
                .iter()
                .find(|(known, _)| *known == element)
                .map(|(_, bits)| *bits),
        }
    }

    fn sign(self) -> u64 {
        1 << (self.bits - 1)
    }

    fn infinity(self, mantissa: u32) -> u64 {
        (self.sign() - 1) >> mantissa << mantissa
    }

    /// Favours the edges: zeros, extremes, denormals, ties, and magnitudes near one.
    fn element(self, random: &mut Random) -> u64 {
        let (choice, bits, sign) = (random.next(), random.next(), random.next() & self.sign());
        let magnitude = bits & (self.sign() - 1);
        let Some(mantissa) = self.mantissa else {
            let small = magnitude >> (random.next() % u64::from(self.bits));
            return sign
                | [magnitude, small, (self.sign() - 1) ^ small, bits % 3][choice as usize % 4];
        };
        let infinity = self.infinity(mantissa);
        let one = infinity >> 1 & infinity;
        let fraction = bits & ((1 << mantissa) - 1);
        let near_one = one - (8 << mantissa) + ((random.next() % 16) << mantissa) + fraction;
        let coarse = random.next() % u64::from(mantissa);
        let specials = [
            0,
            1,
            1 << mantissa,
            one,
            infinity - 1,
            infinity,
            infinity | 1 << (mantissa - 1),
        ];
        sign | match choice % 8 {
            0 => specials[bits as usize % specials.len()],
            1 => fraction >> coarse,
            2 | 3 => magnitude.min(infinity),
            4 | 5 => near_one >> coarse << coarse,
            _ => near_one,
        }
    }

    fn word(self, random: &mut Random) -> u64 {
        (0..self.count).fold(0, |word, index| {
            word | self.element(random) << (index * self.bits)
        })
    }

    /// Counts the two zeros as one step apart.
    fn steps_between(self, a: u64, b: u64) -> u64 {
        match (a ^ b) & self.sign() {
            0 => a.abs_diff(b),
            _ => (a & !self.sign()) + (b & !self.sign()) + 1,
        }
    }

    /// Any NaN matches any other: C++ does not say which one comes out.
    fn matches(self, a: u64, b: u64, ulps: u64) -> bool {
        (0..self.count).all(|index| {
            let [a, b] =
                [a, b].map(|word| word >> (index * self.bits) & (u64::MAX >> (64 - self.bits)));
            let is_nan = |bits: u64| {
                self.mantissa
                    .is_some_and(|mantissa| bits & !self.sign() > self.infinity(mantissa))
            };
            if is_nan(a) || is_nan(b) {
                is_nan(a) && is_nan(b)
            } else {
                self.steps_between(a, b) <= ulps
            }
        })
    }
}

#[test]
fn functions_give_the_same_bits() {
    let host_flags = [
        "clang++",
        "-xc++",
        "-shared",
        "-fPIC",
        "--rtlib=compiler-rt",
    ];
    let host = open(&compile(
        &rocm_path("bin/in-root"),
        &host_flags,
        "functions.hip",
    ));
    let cases = unsafe {
        let count = **host.get::<*const usize>(b"case_count").unwrap();
        std::slice::from_raw_parts(*host.get::<*const Case>(b"cases").unwrap(), count)
    };
    assert!(cases.len() > 150);
    let module = Module::new("functions.hip");
    let mut failures = Vec::new();
    for case in cases {
        let [name, input, output] = [case.name, case.input, case.output]
            .map(|text| unsafe { CStr::from_ptr(text) }.to_str().unwrap());
        let (input, output, mut random) = (Format::parse(input), Format::parse(output), Random(2));
        let inputs: Vec<[u64; 3]> = (0..INPUTS)
            .map(|_| [(); 3].map(|()| input.word(&mut random)))
            .collect();
        let on_gpu = Buffer::new(&inputs);
        for (kernel, count, threads) in [
            (name.into(), INPUTS, THREADS),
            (format!("{name}_uniform"), UNIFORM_INPUTS, 1),
        ] {
            let results = Buffer::<u64>::uninitialized(count);
            module.run(
                &kernel,
                count / threads,
                threads,
                &[on_gpu.address, results.address],
            );
            let mut wrong = inputs
                .iter()
                .zip(results.read())
                .filter_map(|(words, got)| {
                    let expected = (case.apply)(words);
                    (!output.matches(got, expected, case.ulps))
                        .then(|| format!("{kernel}{words:x?} = {got:x}, not {expected:x}"))
                });
            if let Some(first) = wrong.next() {
                failures.push(format!("{first}, and {} more", wrong.count()));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
