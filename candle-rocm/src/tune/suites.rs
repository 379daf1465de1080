//! Which workloads decide each threshold. Their sizes lie on both sides of its candidates.

use super::workload::Op::{self, *};
use super::workload::Workload;
use candle_core::quantized::GgmlDType::{Q4K, Q4_0, Q5K, Q6K, Q8_0};
use candle_core::DType::{self, BF16, F16, F32, F64};
use rocm_backend::{ConvAlgo, MatmulAlgo, Tuning};

/// An op and a type, at several sizes.
type Row = (Op, DType, &'static [&'static [usize]]);

pub struct Suite {
    pub name: &'static str,
    /// A `*` at the end of one stands for any rest.
    keys: &'static [&'static str],
    /// Holds the choice of algorithm still, while that algorithm's own parameters are timed.
    pub pin: fn(&mut Tuning),
    rows: &'static [Row],
}

impl Suite {
    const fn new(name: &'static str, keys: &'static [&'static str], rows: &'static [Row]) -> Self {
        let pin = |_: &mut Tuning| ();
        Self {
            name,
            keys,
            pin,
            rows,
        }
    }

    const fn pinned(self, pin: fn(&mut Tuning)) -> Self {
        Self { pin, ..self }
    }

    pub fn keys(&self, tuning: &Tuning) -> Vec<&'static str> {
        let tried = tuning
            .tunables()
            .into_iter()
            .filter(|it| !it.candidates.is_empty());
        let is_own = |key: &&str| {
            self.keys.iter().any(|own| {
                own.strip_suffix('*')
                    .map_or(key == own, |start| key.starts_with(start))
            })
        };
        Vec::from_iter(tried.map(|it| it.key).filter(is_own))
    }

    pub fn workloads(&self) -> impl Iterator<Item = Workload> {
        (self.rows.iter())
            .flat_map(|&(op, dtype, all)| all.iter().map(move |sizes| Workload(op, dtype, sizes)))
    }
}

#[rustfmt::skip]
const PRODUCTS: &[&[usize]] = &[
    &[48, 2560, 6912], &[197, 768, 3072], &[384, 5120, 1280], &[1500, 1280, 1280], &[1024, 3072, 3072],
    &[6000, 320, 640],
];
#[rustfmt::skip]
const UPSAMPLING: &[&[usize]] = &[&[1, 512, 256, 24, 4, 2], &[4, 256, 128, 16, 2, 2], &[1, 128, 64, 96, 4, 2]];

fn through_scratch(tuning: &mut Tuning) {
    tuning.forced.conv = Some(ConvAlgo::Im2col);
    tuning.forced.matmul = Some(MatmulAlgo::DequantGemm);
}

/// An algorithm's parameters come before the thresholds that choose it over another, and
/// otherwise what matters most comes first, in case time runs out.
#[rustfmt::skip]
pub const SUITES: &[Suite] = &[
    Suite::new("decoding", &["matmul.gemv_blocks_per_compute_unit", "matmul.min_gemv_busy_threads"], &[
        (Quantized(Q4K), F32, &[&[1, 1536, 8960], &[1, 3584, 512], &[1, 5120, 5120], &[1, 12288, 3072], &[4, 3072, 8192]]),
        (Quantized(Q4_0), F32, &[&[1, 896, 4864], &[1, 3584, 12800], &[2, 5120, 5120]]),
        (Quantized(Q6K), F32, &[&[1, 8960, 1536]]),
        (Quantized(Q8_0), F32, &[&[1, 1024, 1024]]),
        (Linear, BF16, &[&[1, 896, 896], &[1, 3072, 8192]]),
        (Experts(Q4K), F32, &[&[1, 16, 2048, 1408]]),
    ]),
    Suite::new("slabs", &["general.scratch_bytes"], &[
        (Conv, F16, &[&[1, 128, 128, 192, 3, 1, 1]]),
        (TransposedConv, F16, &[&[1, 128, 64, 96, 4, 2]]),
        (Quantized(Q4K), F32, &[&[800, 3584, 12800]]),
    ]).pinned(through_scratch),
    Suite::new("tiles of bytes", &["matmul.int8_tiles"], &[
        (Quantized(Q4K), F32, &[&[96, 3584, 3584], &[560, 6912, 2560]]),
        (Quantized(Q8_0), F32, &[&[256, 3584, 512]]),
        (Experts(Q4K), F32, &[&[64, 16, 2048, 1408]]),
    ]).pinned(|tuning| tuning.matmul.min_dequant_gemm_m = usize::MAX),
    Suite::new("tiles and splits", &["tiles.*"], &[
        (Quantized(Q4K), F32, &[&[96, 3584, 3584], &[160, 2560, 6912], &[288, 5120, 5120], &[560, 6912, 2560], &[1100, 3072, 3072]]),
        (Quantized(Q8_0), F32, &[&[80, 4864, 896], &[256, 3584, 512], &[400, 1024, 1024]]),
        (Experts(Q4K), F32, &[&[24, 8, 3584, 1024], &[64, 16, 2048, 1408]]),
        (Matmul, F16, &[&[48, 2560, 6912], &[384, 5120, 1280], &[1500, 1280, 1280]]),
        (Matmul, F32, &[&[197, 768, 3072], &[384, 5120, 1280]]),
        (Conv, F16, &[&[1, 640, 640, 24, 3, 1, 1], &[1, 128, 128, 192, 3, 1, 1]]),
        (Conv, F32, &[&[8, 128, 128, 28, 3, 1, 1], &[1, 512, 512, 7, 3, 1, 1]]),
        (TransposedConv, F16, &[&[1, 128, 64, 96, 4, 2], &[2, 512, 256, 24, 4, 2]]),
    ]),
    Suite::new("f32 products", &["blas.f32"], &[(Matmul, F32, PRODUCTS)]),
    Suite::new("f16 products", &["blas.f16"], &[(Matmul, F16, PRODUCTS)]),
    Suite::new("bf16 products", &["blas.bf16"], &[(Matmul, BF16, PRODUCTS)]),
    Suite::new("products of halves in f32", &["blas.f16_to_f32", "blas.bf16_to_f32"], &[
        (TransposedConv, F16, UPSAMPLING),
        (TransposedConv, BF16, UPSAMPLING),
        (Quantized(Q4K), F32, &[&[560, 6912, 2560], &[1100, 3072, 3072]]),
    ]).pinned(through_scratch),
    Suite::new("quantized prompts", &["matmul.min_dequant_gemm_m"], &[
        (Quantized(Q4K), F32, &[&[96, 3584, 3584], &[160, 2560, 6912], &[288, 5120, 5120], &[560, 6912, 2560], &[1100, 3072, 3072]]),
        (Quantized(Q8_0), BF16, &[&[112, 1536, 8960], &[224, 4864, 896], &[448, 2048, 2048], &[900, 1536, 4096]]),
    ]),
    Suite::new("quantized batches", &["matmul.max_small_quantized_m"], &[
        (Quantized(Q4K), F32, &[&[12, 3584, 3584], &[24, 2560, 6912], &[48, 5120, 5120], &[96, 3072, 8192]]),
        (Quantized(Q5K), F32, &[&[16, 1536, 8960], &[32, 8960, 1536], &[64, 2048, 2048], &[128, 1536, 1536]]),
    ]),
    Suite::new("attention while decoding", &["attention.max_decode_*", "attention.min_decode_*", "attention.min_keys_per_decode_split"], &[
        (Attention, F32, &[&[1, 24, 8, 1, 200, 128], &[1, 14, 2, 1, 330, 64], &[1, 28, 4, 1, 600, 128], &[1, 16, 16, 1, 1100, 64], &[1, 24, 8, 1, 2800, 128]]),
        (Attention, BF16, &[&[1, 12, 2, 1, 500, 128], &[1, 28, 4, 1, 900, 128], &[1, 8, 4, 1, 1400, 256], &[1, 40, 8, 1, 2000, 128], &[4, 24, 8, 1, 1800, 128], &[1, 16, 2, 1, 12000, 128]]),
    ]),
    Suite::new("attention of a few queries", &["attention.min_keys_per_split", "attention.min_keys_per_row", "attention.split_kv_*", "attention.prefill_*"], &[
        (Attention, F16, &[&[1, 16, 8, 2, 100, 128], &[1, 12, 12, 8, 260, 64], &[1, 24, 8, 4, 700, 128], &[1, 20, 20, 16, 1500, 64], &[1, 8, 8, 200, 900, 64]]),
        (Attention, BF16, &[&[1, 28, 4, 1, 3000, 128], &[1, 16, 2, 1, 12000, 128], &[1, 16, 4, 48, 4000, 128], &[1, 12, 2, 600, 2400, 128]]),
        (Attention, F32, &[&[1, 14, 2, 4, 400, 64], &[1, 24, 8, 24, 1200, 128]]),
    ]),
    Suite::new("small linear layers", &["matmul.max_small_depth_bytes", "matmul.small_tile_*"], &[
        (Linear, F32, &[&[12, 512, 512], &[40, 768, 768], &[77, 768, 3072], &[130, 1024, 1024], &[300, 256, 1024], &[900, 192, 768]]),
        (Linear, F16, &[&[20, 2560, 2560], &[50, 3072, 768], &[197, 768, 768], &[257, 1024, 4096], &[700, 640, 640], &[1500, 512, 2048]]),
    ]),
    Suite::new("a few rows of halves", &["matmul.min_small_m"], &[
        (Matmul, BF16, &[&[2, 2560, 10240], &[3, 3072, 8192], &[6, 1536, 8960]]),
        (Linear, F16, &[&[2, 3072, 8192], &[4, 5120, 5120], &[7, 2560, 10240]]),
    ]),
    Suite::new("mixtures of experts", &["matmul.max_gemv_slots_per_expert"], &[
        (Experts(Q4K), F32, &[&[6, 16, 2048, 1408], &[12, 16, 2048, 1408], &[24, 16, 2048, 1408]]),
        (Experts(Q8_0), F32, &[&[20, 40, 1536, 512], &[40, 40, 1536, 512], &[80, 40, 1536, 512]]),
    ]),
    Suite::new("convolutions", &["conv.*"], &[
        (Conv, F32, &[&[8, 3, 64, 224, 7, 2, 1], &[8, 128, 128, 28, 3, 1, 1], &[1, 512, 512, 7, 3, 1, 1], &[8, 256, 64, 56, 1, 1, 1], &[4, 144, 144, 56, 3, 1, 144]]),
        (Conv, F16, &[&[1, 128, 128, 192, 3, 1, 1], &[1, 640, 640, 24, 3, 1, 1], &[16, 96, 192, 40, 3, 2, 1], &[4, 384, 384, 14, 7, 1, 384]]),
        (Conv, F16, &[&[4, 128, 128, 56, 3, 1, 32], &[4, 256, 256, 28, 3, 1, 32], &[4, 512, 512, 14, 3, 1, 32], &[2, 320, 320, 48, 3, 2, 1]]),
        (TransposedConv, F16, &[&[1, 128, 64, 96, 4, 2]]),
    ]),
    Suite::new("reductions", &["general.reduce_loads"], &[
        (Sum, F32, &[&[30000, 200, 1], &[4000, 1536, 1], &[24, 150000, 1], &[1, 3000, 1280], &[64, 196, 384]]),
        (Sum, BF16, &[&[6000, 2560, 1], &[8, 1000000, 1], &[1, 12000, 768]]),
    ]),
    Suite::new("softmax", &["general.min_peeled_vectors"], &[
        (Softmax, F32, &[&[60000, 49], &[12000, 197], &[4000, 577], &[1500, 1501]]),
        (Softmax, F16, &[&[40000, 101], &[12000, 257], &[3000, 1025]]),
    ]),
    Suite::new("long norms", &["general.max_fused_norm_row"], &[
        (Norm, F32, &[&[256, 12288], &[64, 24576], &[128, 49152], &[32, 122880], &[8, 200000]]),
    ]),
    Suite::new("transposed operands", &["elementwise.min_transposed_*"], &[
        (AddTransposed, F32, &[&[1, 160, 200], &[1, 384, 400], &[1, 768, 700], &[2, 1280, 1000], &[8, 6, 30000], &[300, 12, 500]]),
        (AddTransposed, F16, &[&[1, 640, 900], &[100, 24, 1000], &[200, 384, 49]]),
    ]),
    Suite::new("optimizer steps", &["elementwise.max_multi_tensor_elements"], &[
        (Update, F32, &[&[3000], &[12000], &[50000], &[150000], &[600000]]),
    ]),
    Suite::new("scatters", &["general.max_searched_ids"], &[
        (IndexAdd, F32, &[&[8, 100, 2048], &[14, 500, 768], &[40, 200, 1536], &[60, 1000, 512], &[200, 400, 1024]]),
    ]),
    Suite::new("products of scattered heads", &["matmul.max_blas_calls"], &[
        (Heads, F16, &[&[2, 12, 197, 64], &[4, 16, 128, 80], &[8, 12, 77, 64], &[16, 16, 100, 64], &[32, 24, 49, 32]]),
    ]),
    Suite::new("f64 products", &["blas.f64"], &[
        (Matmul, F64, &[&[100, 768, 768], &[600, 400, 600], &[1024, 1024, 1024]]),
    ]),
    // Last, since MIOpen compiles kernels for each workload.
    Suite::new("MIOpen in f32", &["miopen.f32"], &[
        (Conv, F32, &[&[8, 128, 128, 28, 3, 1, 1], &[8, 256, 64, 56, 1, 1, 1], &[1, 512, 512, 7, 3, 1, 1]]),
    ]),
    Suite::new("MIOpen in halves", &["miopen.halves"], &[
        (Conv, F16, &[&[1, 128, 128, 192, 3, 1, 1], &[16, 96, 192, 40, 3, 2, 1]]),
        (Conv, BF16, &[&[1, 640, 640, 24, 3, 1, 1]]),
    ]),
    Suite::new("MIOpen in groups", &["miopen.grouped"], &[
        (Conv, F32, &[&[4, 144, 144, 56, 3, 1, 144]]),
        (Conv, F16, &[&[4, 256, 256, 28, 3, 1, 32]]),
    ]),
    Suite::new("MIOpen, transposed", &["miopen.transposed"], &[
        (TransposedConv, F16, &[&[1, 128, 64, 96, 4, 2]]),
        (TransposedConv, F32, &[&[1, 512, 256, 24, 4, 2]]),
    ]),
];

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tune::search::within_candidates;

    #[test]
    fn each_threshold_with_candidates_is_in_one_suite_and_has_its_default_among_them() {
        let tuning = Tuning::new(&rocm_backend::Arch::new("any", 32, 1));
        let keys = Vec::from_iter(SUITES.iter().flat_map(|suite| suite.keys(&tuning)));
        for tunable in tuning.tunables() {
            let suites = keys.iter().filter(|&&key| key == tunable.key).count();
            assert_eq!(suites, tunable.candidates.len().min(1), "{}", tunable.key);
            let default = tunable.value.clone();
            assert_eq!(
                within_candidates(default, &tunable),
                tunable.value,
                "{}",
                tunable.key
            );
        }
    }
}
