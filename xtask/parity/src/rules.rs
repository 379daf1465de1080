//! What stands in for each of upstream's kernels.

pub enum Rule {
    /// Upstream's `STEM_DTYPE` or `STEM_DTYPE_DTYPE` kernels are served by ours.
    Covered {
        stems: &'static [&'static str],
        /// Our kernel's name. `{op}` is the stem less `prefix`, `{type}` the last dtype in
        /// upstream's name and `{bits}` the type that moves its bits; `{first}` is the first
        /// dtype and `{first_size}` its size in bits. `{format}` is the block format, here and in
        /// a stem; a template, whose name has none, needs them all.
        ours: &'static str,
        prefix: &'static str,
        /// `CRATE/MODULE::FUNCTION`, in `CRATE/tests/rocm_*/MODULE.rs`.
        test: &'static str,
    },
    /// Kernels that have no tested counterpart: those of a file or folder, or with a stem.
    Listed {
        what: &'static [&'static str],
        reason: &'static str,
    },
}

const fn covered(stems: &'static [&'static str], ours: &'static str, test: &'static str) -> Rule {
    prefixed("", stems, ours, test)
}

const fn prefixed(
    prefix: &'static str,
    stems: &'static [&'static str],
    ours: &'static str,
    test: &'static str,
) -> Rule {
    Rule::Covered {
        stems,
        ours,
        prefix,
        test,
    }
}

#[rustfmt::skip]
pub const RULES: &[Rule] = &[
    prefixed("u", &["uabs", "uceil", "ufloor", "uneg", "urelu", "uround", "usign", "usqr"],
        "unary_{op}_{type}", "candle-core/unary::exact_float_functions"),
    prefixed("u", &["ucos", "uerf", "uexp", "ugelu", "ugelu_erf", "ulog", "urecip", "usilu", "usin", "usqrt", "utanh"],
        "unary_{op}_{type}", "candle-core/unary::inexact_float_functions"),
    covered(&["uelu"], "unary_elu_{type}", "candle-core/unary::elu"),
    covered(&["upowf"], "unary_powf_{type}", "candle-core/unary::powf"),
    covered(&["usigmoid"], "unary_sigmoid_{type}", "candle-nn/rows::sigmoid"),
    covered(&["affine"], "unary_affine_{type}", "candle-core/unary::affine"),
    prefixed("b", &["badd", "bdiv", "bmaximum", "bminimum", "bmul", "bsub"],
        "binary_{op}_{type}", "candle-core/elementwise::float_arithmetic"),
    covered(&["eq", "le", "lt", "ne"], "compare_{op}_{type}", "candle-core/elementwise::comparisons"),
    covered(&["ge"], "compare_le_{type}", "candle-core/elementwise::comparisons"),
    covered(&["gt"], "compare_lt_{type}", "candle-core/elementwise::comparisons"),
    covered(&["cast"], "cast_to_{type}_{first}", "candle-core/elementwise::casts"),
    covered(&["where"], "select_by{first_size}_{bits}", "candle-core/elementwise::where_cond"),
    covered(&["ucopy"], "copy_strided_{bits}", "candle-core/copies::strided_copies"),
    covered(&["copy2d"], "copy_vectorized_{bits}", "candle-core/copies::cat"),
    covered(&["fill"], "fill_vectorized_{bits}", "candle-core/copies::fills"),
    covered(&["const_set"], "fill_strided_{bits}", "candle-core/copies::const_set_writes_the_view_and_nothing_else"),
    covered(&["fast_sum", "fast_sum_small", "sum"], "reduce_rows_sum_{type}", "candle-core/reduce::sums_over_any_axes"),
    covered(&["fast_argmin", "fast_min"], "reduce_rows_min_{type}", "candle-core/reduce::extremes_and_their_first_positions"),
    covered(&["fast_argmax", "fast_max"], "reduce_rows_max_{type}", "candle-core/reduce::extremes_and_their_first_positions"),
    covered(&["softmax"], "normalize_softmax_{type}", "candle-nn/rows::softmax"),
    covered(&["rmsnorm"], "normalize_rms_norm_{type}", "candle-nn/rows::rms_norm"),
    covered(&["layernorm"], "normalize_layer_norm_{type}", "candle-nn/rows::layer_norm"),
    covered(&["rope", "rope_thd"], "rope_neox_{type}", "candle-nn/rope::rotations"),
    covered(&["rope_i"], "rope_interleaved_{type}", "candle-nn/rope::rotations"),
    covered(&["is"], "gather_elements_{bits}", "candle-core/indexing::index_select"),
    covered(&["gather"], "gather_elements_{bits}", "candle-core/indexing::gather"),
    covered(&["s"], "scatter_set_{bits}", "candle-core/indexing::scatter_keeps_the_last_of_equal_ids"),
    covered(&["sa"], "scatter_add_{type}", "candle-core/indexing::scatter_add"),
    covered(&["ia"], "scatter_add_{type}", "candle-core/indexing::index_add"),
    covered(&["asort_asc", "asort_desc"], "sort_tile_keys_{type}", "candle-core/sort::rows"),
    covered(&["conv1d", "conv2d"], "convolve_narrow_{type}", "candle-core/conv::floats"),
    covered(&["im2col", "im2col1d"], "im2col_patches_{bits}", "candle-core/conv::floats"),
    covered(&["col2im1d", "conv_transpose1d", "conv_transpose2d"], "convolve_transposed_{type}", "candle-core/conv::floats"),
    covered(&["avg_pool2d"], "resample_average_{type}", "candle-core/resample::avg_pool"),
    covered(&["max_pool2d"], "resample_max_{type}", "candle-core/resample::max_pool"),
    covered(&["upsample_nearest2d"], "resample_nearest_{bits}", "candle-core/resample::nearest"),
    covered(&["upsample_bilinear2d"], "resample_bilinear_{type}", "candle-core/resample::bilinear"),
    covered(&["dequantize_block_{format}"], "dequantize_{format}_u8", "candle-core/storage::dequantize"),
    covered(&["get_rows_{format}"], "dequantize_{format}_u8", "candle-core/storage::embedding"),
    covered(&["get_rows"], "gather_elements_{bits}", "candle-core/storage::embedding"),
    covered(&["quantize_q8_1"], "quantize_q8_f32", "candle-core/products::one_to_eight_rows"),
    covered(&["mmvq_gguf_quantize_q8_1"], "quantize_q8_{type}", "candle-core/products::one_to_eight_rows"),
    covered(&["dequantize_mul_mat_vec_{format}", "mmvq_gguf_{format}", "mul_mat_vec_{format}_q8_1"],
        "qgemv_1_{format}_u8", "candle-core/products::one_to_eight_rows"),
    covered(&["quantize_mmq_q8_1"], "quantize_f16_f32", "candle-core/products::short_tiles"),
    covered(&["mul_mat_{format}", "mul_mat_q"], "qgemm_tall_{format}_u8", "candle-core/products::tall_tiles"),
    covered(&["mul_mat_q_stream_k_fixup"], "reduce_columns_sum_f32", "candle-core/products::wide_and_deep"),
    covered(&["indexed_moe_forward_{format}_q8_1"],
        "qgemv_1_{format}_u8", "candle-core/experts::each_row_meets_its_expert"),
    covered(&["moe_gemm_gguf_kernel"], "qgemv_1_{format}_u8", "candle-nn/experts::quantized_experts"),
    covered(&["moe_gemm_gguf_prefill_kernel"], "qgemm_short_{format}_u8", "candle-nn/experts::quantized_experts"),
    covered(&["moe_gemm_grouped_kernel"], "experts_short_f16", "candle-nn/experts::float_experts"),
    covered(&["count_tokens_per_expert_kernel", "expert_prefix_sum_kernel"], "experts_starts_u8", "candle-nn/experts::float_experts"),
    Rule::Listed {
        what: &["moe/moe_align.cu"],
        reason: "Only `candle_nn::moe::cutile` launches them, and that module is for CUDA alone.",
    },
    Rule::Listed {
        what: &["unormcdf"],
        reason: "No op of Candle launches it, so no test can reach our `unary_normcdf_*`.",
    },
];
