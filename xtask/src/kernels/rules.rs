//! What a kernel's machine code must hold, and how many of its waves fit a SIMD.

use super::code_object::Kernel;
use kernel_cost::{Hardware, Resources};
use wait_counters::{d16_hazards, Generation};

/// Kernels whose names start and end so must use one of these instructions on these targets.
struct Rule {
    families: &'static [&'static str],
    dtypes: &'static [&'static str],
    targets: &'static [&'static str],
    instructions: &'static [&'static str],
}

const TILED: &[&str] = &[
    "gemm_",
    "experts_short",
    "experts_tall",
    "experts_unaligned",
];
const CONV: &[&str] = &[
    "conv_gather_",
    "conv_halo_",
    "conv_pointwise_",
    "conv_backward_maps",
];
const QGEMM: &[&str] = &["qgemm_32x", "qgemm_64x", "qgemm_128x", "qgemm_small_"];
const ATTENTION: &[&str] = &[
    "attn_prefill_",
    "attn_masked_",
    "attn_split_kv_",
    "attn_backward_",
];
const WMMA: &[&str] = &["gfx11", "gfx120"];
const CDNA: &[&str] = &["gfx908", "gfx90a", "gfx942", "gfx950"];
const SINCE_CDNA2: &[&str] = &["gfx90a", "gfx942", "gfx950"];
const HALF_DOT: &[&str] = &[
    "v_dot2_f32_f16",
    "v_dot2c_f32_f16",
    "v_dot2acc_f32_f16",
    "v_dual_dot2acc_f32_f16",
];

const BYTE_DOT: &[&str] = &["v_dot4_i32_i", "v_dot4c_i32_i8"];

#[rustfmt::skip]
const RULES: &[Rule] = &[
    Rule { families: TILED, dtypes: &["_f16", "_bf16"], targets: WMMA, instructions: &["v_wmma_"] },
    Rule { families: TILED, dtypes: &["_f16", "_f32"], targets: CDNA, instructions: &["v_mfma_"] },
    Rule { families: TILED, dtypes: &["_bf16", "_f64"], targets: SINCE_CDNA2, instructions: &["v_mfma_"] },
    Rule { families: TILED, dtypes: &["_f16"], targets: &["gfx906", "gfx103"], instructions: HALF_DOT },
    Rule { families: CONV, dtypes: &["_f16", "_bf16"], targets: WMMA, instructions: &["v_wmma_"] },
    Rule { families: CONV, dtypes: &["_f16", "_bf16", "_f32"], targets: SINCE_CDNA2, instructions: &["v_mfma_"] },
    Rule { families: QGEMM, dtypes: &[""], targets: WMMA, instructions: &["v_wmma_"] },
    Rule { families: QGEMM, dtypes: &[""], targets: CDNA, instructions: &["v_mfma_"] },
    Rule { families: QGEMM, dtypes: &[""], targets: &["gfx906", "gfx103"], instructions: HALF_DOT },
    Rule { families: QGEMM, dtypes: &[""], targets: &["gfx"], instructions: &["v_fma_mixhi_f16"] },
    Rule { families: &["qgemv_", "qgemm_int8_"], dtypes: &[""], targets: &["gfx906", "gfx908", "gfx90a", "gfx94", "gfx95", "gfx103", "gfx11", "gfx120"], instructions: BYTE_DOT },
    Rule { families: ATTENTION, dtypes: &["_f16", "_bf16"], targets: WMMA, instructions: &["v_wmma_"] },
    Rule { families: ATTENTION, dtypes: &["_f16"], targets: CDNA, instructions: &["v_mfma_"] },
    Rule { families: ATTENTION, dtypes: &["_bf16"], targets: SINCE_CDNA2, instructions: &["v_mfma_"] },
    Rule { families: &["gemv_dot_vectorized"], dtypes: &["_f16"], targets: &["gfx906", "gfx103", "gfx11", "gfx120"], instructions: HALF_DOT },
];

fn starts_with_any(text: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| text.starts_with(start))
}

pub fn problems(target: &str, kernel: &Kernel) -> Vec<String> {
    let mut problems = Vec::new();
    if kernel.scratch > 0 {
        problems.push(format!("spills {} bytes a lane", kernel.scratch));
    }
    if kernel.wave_size != if target.starts_with("gfx9") { 64 } else { 32 } {
        problems.push(format!(
            "has waves of {}, which the prelude does not expect",
            kernel.wave_size
        ));
    }
    for (line, conflict) in d16_hazards(&kernel.code, Generation::of(target)) {
        let (text, address) = (&line.text, line.address);
        problems.push(format!("at {address:#x}, `{text}`, has a {conflict}"));
    }
    for rule in RULES {
        let applies = starts_with_any(&kernel.name, rule.families)
            && rule.dtypes.iter().any(|dtype| kernel.name.ends_with(dtype))
            && starts_with_any(target, rule.targets);
        if applies
            && !kernel
                .mnemonics()
                .any(|used| starts_with_any(used, rule.instructions))
        {
            problems.push(format!("lacks {}", rule.instructions[0]));
        }
    }
    problems
}

/// Waves a SIMD, as vector registers and LDS allow for blocks of the largest size.
pub fn occupancy(target: &str, kernel: &Kernel) -> u32 {
    Hardware::of(target).occupancy(&Resources {
        vector_registers: kernel.vector_registers,
        lds_bytes: kernel.lds,
        waves: kernel.max_threads.div_ceil(kernel.wave_size),
        wave_size: kernel.wave_size,
        cu_mode: false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kernel(code: &str, scratch: u32) -> Kernel {
        let line = |(text, address): (&str, _)| wait_counters::Line {
            address,
            text: text.into(),
        };
        Kernel {
            name: "gemm_strided_bf16".into(),
            scratch,
            wave_size: 32,
            code: code.lines().zip((0..).step_by(4)).map(line).collect(),
            ..Kernel::default()
        }
    }

    #[test]
    fn every_family_that_a_rule_names_has_kernels() {
        let families = kernel_table::table::FAMILIES.iter();
        let instances = families.flat_map(|family| family.instances());
        let names: Vec<_> = instances.map(|instance| instance.name()).collect();
        for start in RULES.iter().flat_map(|rule| rule.families) {
            assert!(names.iter().any(|name| name.starts_with(start)), "{start}");
        }
    }

    #[test]
    fn a_spill_and_a_missing_instruction_are_problems() {
        assert_eq!(
            problems("gfx1100", &kernel("v_wmma_f32_16x16x16_bf16", 0)),
            [""; 0]
        );
        assert_eq!(problems("gfx1030", &kernel("v_fma_f32", 0)), [""; 0]);
        assert_eq!(
            problems("gfx1100", &kernel("v_fma_f32", 12)),
            ["spills 12 bytes a lane", "lacks v_wmma_"]
        );
    }

    #[test]
    fn the_16_bit_load_hazard_is_a_problem() {
        let code = "ds_load_u16_d16 v2, v0\nv_mov_b16_e32 v2.h, 0\nv_wmma_f32_16x16x16_bf16";
        for target in ["gfx1100", "gfx1151", "gfx1201"] {
            let found = problems(target, &kernel(code, 0)).concat();
            assert!(found.contains("at 0x4, `v_mov_b16_e32 v2.h, 0`, has a 16-bit load hazard"));
        }
    }
}
