//! Gives each instruction its RDNA3 name, and spells out the operands that its text leaves implied.

use super::syntax::{Instruction, Operand, Place, VCC};

/// Replaced wherever they occur in a name, in this order.
const PARTS: &[(&str, &str)] = &[
    ("v_dual_", "v_"),
    ("_andn1_", "_and_not0_"),
    ("_andn2_", "_and_not1_"),
    ("_orn1_", "_or_not0_"),
    ("_orn2_", "_or_not1_"),
    ("_num_", "_"),
    ("s_add_co_ci_", "s_addc_"),
    ("s_sub_co_ci_", "s_subb_"),
    ("s_add_co_", "s_add_"),
    ("s_sub_co_", "s_sub_"),
    ("s_addk_co_", "s_addk_"),
    ("s_ff1_", "s_ctz_"),
    ("s_flbit_i32_b", "s_clz_i32_u"),
    ("s_flbit_", "s_cls_"),
    ("v_addc_co_", "v_add_co_ci_"),
    ("v_subb_co_", "v_sub_co_ci_"),
    ("v_subbrev_co_", "v_subrev_co_ci_"),
    ("v_mad_co_", "v_mad_"),
    ("_nc_", "_"),
    ("v_ffbh_u32", "v_clz_i32_u32"),
    ("v_ffbh_i32", "v_cls_i32"),
    ("v_ffbl_b32", "v_ctz_i32_b32"),
    ("v_cvt_pkrtz_", "v_cvt_pk_rtz_"),
    ("v_cvt_flr_", "v_cvt_floor_"),
    ("v_cvt_rpi_", "v_cvt_nearest_"),
    ("v_accvgpr_read_", "v_mov_"),
    ("v_accvgpr_write_", "v_mov_"),
    ("v_accvgpr_mov_", "v_mov_"),
    ("v_mul_legacy_", "v_mul_dx9_zero_"),
    ("_legacy_", "_"),
    ("v_mad_mix", "v_fma_mix"),
    ("ds_read2st64", "ds_load_2addr_stride64"),
    ("ds_write2st64", "ds_store_2addr_stride64"),
    ("ds_read2", "ds_load_2addr"),
    ("ds_write2", "ds_store_2addr"),
    ("ds_read", "ds_load"),
    ("ds_write", "ds_store"),
    ("ds_wrxchg", "ds_storexchg"),
    ("_dwordx16", "_b512"),
    ("_dwordx8", "_b256"),
    ("_dwordx4", "_b128"),
    ("_dwordx3", "_b96"),
    ("_dwordx2", "_b64"),
    ("_dword", "_b32"),
    ("load_ubyte", "load_u8"),
    ("load_sbyte", "load_i8"),
    ("_ushort", "_u16"),
    ("_sshort", "_i16"),
    ("_short", "_b16"),
    ("store_byte", "store_b8"),
];

/// Operations that add to their destination, and the same with a third source.
const ACCUMULATING: &[(&str, &str)] = &[
    ("_fmac_", "_fma_"),
    ("_mac_", "_mad_"),
    ("_dot2acc_", "_dot2_"),
    ("_dot2c_", "_dot2_"),
    ("_dot4c_", "_dot4_"),
    ("_dot8c_", "_dot8_"),
];

pub fn canonical(mut instruction: Instruction) -> Instruction {
    let printed = instruction.name.clone();
    let mut name = ["_dpp", "_sdwa", "_e32", "_e64"]
        .iter()
        .fold(&*printed, |name, encoding| name.trim_end_matches(encoding))
        .to_owned();
    for (old, new) in PARTS {
        if name.contains(old) {
            name = name.replace(old, new);
        }
    }
    let operands = &mut instruction.operands;
    // On gfx9, only the encodings that can choose a half keep the other one.
    let chooses_half =
        (operands.len() == 4 && !printed.contains("_legacy_") && !name.contains("k_"))
            || matches!(&*name, "v_add_i16" | "v_sub_i16");
    instruction.zeroes_high_half = instruction.family.is_gfx9() && !chooses_half;

    if let Some((old, new)) = ACCUMULATING.iter().find(|(old, _)| name.contains(old)) {
        name = name.replace(old, new);
        operands.extend(operands.front().copied());
    }
    // The constant of these is printed in its place among the sources.
    name = name.replace("ak_f", "_f").replace("mk_f", "_f");
    if name == "v_cndmask_b32" && operands.len() == 3 || name.starts_with("v_div_fmas_") {
        operands.push_back(VCC);
    }
    if let Some(plain) = without_immediate(&name) {
        let signed = !plain.ends_with("_u32");
        let value = if signed {
            (instruction.immediate as i16).into()
        } else {
            instruction.immediate.into()
        };
        operands.truncate(1);
        if matches!(&*plain, "s_add_i32" | "s_mul_i32") {
            operands.extend(operands.front().copied());
        }
        operands.push_back(Operand::at(Place::Integer(value)));
        name = plain;
    }
    instruction.name = name;
    instruction
}

/// The ordinary form of a scalar operation that has a 16-bit immediate.
fn without_immediate(name: &str) -> Option<String> {
    Some(match name {
        "s_movk_i32" => "s_mov_b32".into(),
        "s_cmovk_i32" => "s_cmov_b32".into(),
        "s_addk_i32" => "s_add_i32".into(),
        "s_mulk_i32" => "s_mul_i32".into(),
        _ => format!("s_cmp_{}", name.strip_prefix("s_cmpk_")?),
    })
}
