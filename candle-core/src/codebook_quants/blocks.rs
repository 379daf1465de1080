//! The blocks' layouts, and how weights are fitted to them.
//!
//! Each 32 weights take 16 bytes. The low nibbles are the first 16, and the high ones the others.

use crate::quantized::k_quants::QK_K;
use half::f16;

pub const GROUP: usize = 32;
pub type Codes = [u8; GROUP / 2];
pub type Codebook = [i8; 16];

const NON_LINEAR: Codebook = [
    -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113,
];
/// Twice the values of the float E2M1.
const E2M1: Codebook = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

/// 32 weights with an f16 scale.
#[derive(Debug, Clone, PartialEq)]
#[repr(C)]
pub struct BlockIQ4NL {
    scale: f16,
    codes: Codes,
}

/// 256 weights with an f16 scale, and a six-bit factor for each 32.
#[derive(Debug, Clone, PartialEq)]
#[repr(C)]
pub struct BlockIQ4XS {
    scale: f16,
    high_bits: u16,
    low_bits: [u8; 4],
    codes: [Codes; QK_K / GROUP],
}

/// 32 floats of four bits that share a power of two.
#[derive(Debug, Clone, PartialEq)]
#[repr(C)]
pub struct BlockMXFP4 {
    exponent: u8,
    codes: Codes,
}

const _: () = assert!(size_of::<BlockIQ4NL>() == 18);
const _: () = assert!(size_of::<BlockIQ4XS>() == 136);
const _: () = assert!(size_of::<BlockMXFP4>() == 17);

/// What the three formats differ in.
pub trait Block {
    const CODEBOOK: Codebook;

    /// The scale and the codes of each 32 weights.
    fn groups(&self) -> impl Iterator<Item = (f32, &Codes)>;
    fn fit(weights: &[f32]) -> Self;
}

impl Block for BlockIQ4NL {
    const CODEBOOK: Codebook = NON_LINEAR;

    #[inline(always)]
    fn groups(&self) -> impl Iterator<Item = (f32, &Codes)> {
        std::iter::once((self.scale.to_f32(), &self.codes))
    }

    fn fit(weights: &[f32]) -> Self {
        let scale = f16::from_f32(best_scale(weights));
        let codes = encode(&NON_LINEAR, scale.to_f32(), weights);
        Self { scale, codes }
    }
}

impl Block for BlockIQ4XS {
    const CODEBOOK: Codebook = NON_LINEAR;

    #[inline(always)]
    fn groups(&self) -> impl Iterator<Item = (f32, &Codes)> {
        let (scale, low_bits) = (self.scale.to_f32(), u32::from_le_bytes(self.low_bits));
        self.codes.iter().enumerate().map(move |(i, codes)| {
            let factor = (low_bits >> (4 * i) & 15) | u32::from(self.high_bits >> (2 * i) & 3) << 4;
            (scale * (factor as i32 - 32) as f32, codes)
        })
    }

    fn fit(weights: &[f32]) -> Self {
        let wanted: Vec<_> = weights.chunks(GROUP).map(best_scale).collect();
        let scale = f16::from_f32(peak(&wanted) / -32.);
        let (mut codes, mut low_bits, mut high_bits) = ([Codes::default(); 8], 0u32, 0);
        for (i, weights) in weights.chunks(GROUP).enumerate() {
            let factor = ((wanted[i] / scale.to_f32()).round() as i32).clamp(-32, 31);
            codes[i] = encode(&NON_LINEAR, scale.to_f32() * factor as f32, weights);
            let bits = (factor + 32) as u16;
            low_bits |= u32::from(bits & 15) << (4 * i);
            high_bits |= bits >> 4 << (2 * i);
        }
        Self {
            scale,
            high_bits,
            low_bits: low_bits.to_le_bytes(),
            codes,
        }
    }
}

impl BlockMXFP4 {
    /// 2^(exponent - 128), since the codebook is doubled. The two least are subnormal.
    #[inline(always)]
    fn scale(exponent: u8) -> f32 {
        f32::from_bits(match u32::from(exponent) {
            small @ 0..=1 => (small + 1) << 21,
            exponent => (exponent - 1) << 23,
        })
    }
}

impl Block for BlockMXFP4 {
    const CODEBOOK: Codebook = E2M1;

    #[inline(always)]
    fn groups(&self) -> impl Iterator<Item = (f32, &Codes)> {
        std::iter::once((Self::scale(self.exponent), &self.codes))
    }

    /// As the OCP's specification says: the largest weight gets E2M1's largest exponent, 2.
    fn fit(weights: &[f32]) -> Self {
        let exponent = ((peak(weights).to_bits() >> 23) as u8).saturating_sub(2);
        let codes = encode(&E2M1, Self::scale(exponent), weights);
        Self { exponent, codes }
    }
}

/// The value that is farthest from zero.
fn peak(values: &[f32]) -> f32 {
    let farther = |a: f32, &b: &f32| if b.abs() > a.abs() { b } else { a };
    values.iter().fold(0., farther)
}

/// Of two codes that are as near, the first.
fn nearest(codebook: &Codebook, scale: f32, weight: f32) -> usize {
    let errors = codebook.map(|level| (scale * f32::from(level) - weight).abs());
    let least = errors.into_iter().fold(f32::INFINITY, f32::min);
    errors.iter().position(|&e| e == least).unwrap_or(0)
}

fn encode(codebook: &Codebook, scale: f32, weights: &[f32]) -> Codes {
    let code = |i| nearest(codebook, scale, weights[i]) as u8;
    std::array::from_fn(|i| code(i) | code(i + GROUP / 2) << 4)
}

/// It tries the peak at levels near either end of the codebook, refits each by least squares, and
/// keeps the scale that leaves the least error.
fn best_scale(weights: &[f32]) -> f32 {
    let peak = peak(weights);
    let (mut best, mut most_explained) = (0., 0.);
    for level in [-135., -131., -127., -123., -119., -115., 107., 113., 119.] {
        let (mut along, mut norm) = (0f64, 0f64);
        for &weight in weights {
            let level = f64::from(NON_LINEAR[nearest(&NON_LINEAR, peak / level, weight)]);
            along += level * f64::from(weight);
            norm += level * level;
        }
        if along * along / norm > most_explained {
            (best, most_explained) = (along / norm, along * along / norm);
        }
    }
    best as f32
}

#[inline(always)]
pub fn levels(codebook: &Codebook, codes: &Codes) -> [i8; GROUP] {
    std::array::from_fn(|i| codebook[usize::from(codes[i % 16] >> (i / 16 * 4) & 15)])
}
