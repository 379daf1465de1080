//! The dot product of a row of blocks with activations, on the CPU.

use super::blocks::{levels, Block, GROUP};
use crate::quantized::k_quants::{BlockQ8K, BlockQ8_0};

/// Activations in bytes, as many to a block as the weights that they meet.
pub trait Activations {
    fn parts(&self) -> (f32, &[i8]);
}

impl Activations for BlockQ8_0 {
    #[inline(always)]
    fn parts(&self) -> (f32, &[i8]) {
        (self.d.to_f32(), &self.qs)
    }
}

impl Activations for BlockQ8K {
    #[inline(always)]
    fn parts(&self) -> (f32, &[i8]) {
        (self.d, &self.qs)
    }
}

pub fn fastest<B: Block>(weights: &[B], activations: &[impl Activations]) -> f32 {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        // SAFETY: the processor has both.
        return unsafe { avx2(weights, activations) };
    }
    portable(weights, activations)
}

pub fn portable<B: Block>(weights: &[B], activations: &[impl Activations]) -> f32 {
    let mut sum = 0.;
    for (block, x) in weights.iter().zip(activations) {
        let (x_scale, x) = x.parts();
        for ((scale, codes), x) in block.groups().zip(x.chunks_exact(GROUP)) {
            let terms = levels(&B::CODEBOOK, codes).into_iter().zip(x);
            let product: i32 = terms.map(|(w, &x)| i32::from(w) * i32::from(x)).sum();
            sum += scale * x_scale * product as f32;
        }
    }
    sum
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma")]
fn avx2<B: Block>(weights: &[B], activations: &[impl Activations]) -> f32 {
    use std::arch::x86_64::*;
    use zerocopy::transmute;
    let codebook = _mm256_broadcastsi128_si256(transmute!(B::CODEBOOK));
    let mut sums = _mm256_setzero_ps();
    for (block, x) in weights.iter().zip(activations) {
        let (x_scale, x) = x.parts();
        for ((scale, &codes), &x) in block.groups().zip(x.as_chunks::<GROUP>().0) {
            let (codes, x): (__m128i, __m256i) = (transmute!(codes), transmute!(x));
            let nibbles = _mm256_set_m128i(_mm_srli_epi16::<4>(codes), codes);
            let nibbles = _mm256_and_si256(nibbles, _mm256_set1_epi8(15));
            let levels = _mm256_shuffle_epi8(codebook, nibbles);
            // The signs go to the levels, since an activation may be -128 and a level may not.
            let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(x), _mm256_sign_epi8(levels, x));
            let fours = _mm256_cvtepi32_ps(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
            sums = _mm256_fmadd_ps(_mm256_set1_ps(scale * x_scale), fours, sums);
        }
    }
    let sums: [f32; 8] = transmute!(sums);
    sums.iter().sum()
}
