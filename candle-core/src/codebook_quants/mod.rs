//! GGML's formats whose four bits a weight are an index into a table: IQ4_NL, IQ4_XS and MXFP4.

mod blocks;
mod dot;

pub use blocks::{BlockIQ4NL, BlockIQ4XS, BlockMXFP4};

use crate::quantized::k_quants::{BlockQ8K, BlockQ8_0, GgmlType, QK_K};
use crate::quantized::GgmlDType;
use blocks::{levels, Block, GROUP};

macro_rules! ggml_type {
    ($block:ty, $dtype:ident, $weights:expr, $activations:ty) => {
        impl GgmlType for $block {
            const DTYPE: GgmlDType = GgmlDType::$dtype;
            const BLCK_SIZE: usize = $weights;
            type VecDotType = $activations;

            fn to_float(blocks: &[Self], weights: &mut [f32]) {
                let groups = blocks.iter().flat_map(Self::groups);
                for ((scale, codes), weights) in groups.zip(weights.chunks_exact_mut(GROUP)) {
                    let levels = levels(&Self::CODEBOOK, codes);
                    weights.copy_from_slice(&levels.map(|level| scale * f32::from(level)));
                }
            }

            fn from_float(weights: &[f32], blocks: &mut [Self]) {
                use rayon::prelude::*;
                let weights = weights.par_chunks_exact(Self::BLCK_SIZE);
                (weights.zip(blocks)).for_each(|(weights, block)| *block = Self::fit(weights));
            }

            fn vec_dot(n: usize, xs: &[Self], ys: &[Self::VecDotType]) -> f32 {
                dot::fastest(&xs[..n / Self::BLCK_SIZE], ys)
            }

            fn vec_dot_unopt(n: usize, xs: &[Self], ys: &[Self::VecDotType]) -> f32 {
                dot::portable(&xs[..n / Self::BLCK_SIZE], ys)
            }
        }
    };
}

ggml_type!(BlockIQ4NL, IQ4NL, GROUP, BlockQ8_0);
ggml_type!(BlockIQ4XS, IQ4XS, QK_K, BlockQ8K);
ggml_type!(BlockMXFP4, MXFP4, GROUP, BlockQ8_0);
