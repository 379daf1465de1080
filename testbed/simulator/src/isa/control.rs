//! Branches, barriers, waits, messages and mode changes.

use super::lane::Kind;
use super::step::{step, Decode, Decoded};
use super::syntax::Instruction;
use crate::machine::{sgpr, State, Wave};
use std::time::{SystemTime, UNIX_EPOCH};

const NO_EFFECT: [&str; 23] = [
    "s_nop",
    "v_nop",
    "s_wait",
    "s_delay_alu",
    "s_clause",
    "s_setprio",
    "s_sleep",
    "s_wakeup",
    "s_inst_prefetch",
    "s_set_inst_prefetch_distance",
    "s_prefetch_",
    "s_dcache_",
    "s_icache_inv",
    "s_gl1_inv",
    "s_denorm_mode",
    "s_singleuse_vdst",
    "buffer_gl",
    "buffer_inv",
    "buffer_wb",
    "global_inv",
    "global_wb",
    "ds_nop",
    // The wave waits at the `s_barrier_wait` that follows.
    "s_barrier_signal",
];

/// `None` for an instruction of another kind.
pub fn decode(i: &mut Instruction) -> Decode<Option<Decoded>> {
    let name = &*i.name.clone();
    let next = i.next;
    let target = next.wrapping_add_signed(4 * i64::from(i.immediate as i16));
    let control = |run| Decoded::Control(run);
    macro_rules! branch_if {
        ($condition:expr) => {{
            let condition: fn(&Wave) -> bool = $condition;
            control(step(move |wave| {
                if condition(wave) {
                    wave.pc = target;
                }
            }))
        }};
    }
    Ok(Some(match name {
        "s_endpgm" => control(step(|wave| wave.state = State::Ended)),
        "s_barrier" | "s_barrier_wait" => control(step(|wave| wave.state = State::AtBarrier)),
        "s_branch" => branch_if!(|_| true),
        "s_cbranch_scc0" => branch_if!(|wave| wave.sgpr(sgpr::SCC) == 0),
        "s_cbranch_scc1" => branch_if!(|wave| wave.sgpr(sgpr::SCC) != 0),
        "s_cbranch_vccz" => branch_if!(|wave| wave.mask(sgpr::VCC) == 0),
        "s_cbranch_vccnz" => branch_if!(|wave| wave.mask(sgpr::VCC) != 0),
        "s_cbranch_execz" => branch_if!(|wave| wave.mask(sgpr::EXEC) == 0),
        "s_cbranch_execnz" => branch_if!(|wave| wave.mask(sgpr::EXEC) != 0),
        "s_getpc_b64" => {
            let to = i.sgpr()?;
            Decoded::Plain(step(move |wave| wave.set_sgpr_pair(to, next)))
        }
        "s_setpc_b64" | "s_swappc_b64" => {
            let link = if name == "s_swappc_b64" {
                i.sgpr()?
            } else {
                sgpr::SINK
            };
            let address = i.scalar(Kind::B64)?;
            control(step(move |wave| {
                wave.pc = address.pair(wave);
                wave.set_sgpr_pair(link, next);
            }))
        }
        "s_trap" | "s_sethalt" | "s_sendmsg_rtn_b32" => stop("the kernel trapped"),
        "s_sendmsg" if i.flag("sendmsg(MSG_DEALLOC_VGPRS)") => Decoded::Nothing,
        "s_sendmsg" => stop("calls to the host, such as printf and assert, are not simulated"),
        "s_memtime" | "s_memrealtime" | "s_sendmsg_rtn_b64" => {
            let to = i.sgpr()?;
            let ticks = || {
                SystemTime::now()
                    .duration_since(UNIX_EPOCH)
                    .unwrap_or_default()
                    .as_nanos()
            };
            Decoded::Plain(step(move |wave| wave.set_sgpr_pair(to, ticks() as u64)))
        }
        "s_round_mode" if i.immediate == 0 => Decoded::Nothing,
        "s_setreg_b32" | "s_setreg_imm32_b32" => set_hardware_register(i)?,
        "s_set_gpr_idx_on" => {
            let (index, operands) = (i.scalar(Kind::B32)?, u32::from(i.immediate >> 8));
            Decoded::Plain(step(move |wave| {
                wave.set_sgpr(sgpr::M0, index.word(wave) & 0xff);
                wave.set_sgpr(sgpr::INDEXED_OPERANDS, operands);
            }))
        }
        "s_set_gpr_idx_off" => {
            Decoded::Plain(step(|wave| wave.set_sgpr(sgpr::INDEXED_OPERANDS, 0)))
        }
        _ if NO_EFFECT.iter().any(|prefix| name.starts_with(prefix)) => Decoded::Nothing,
        _ => return Ok(None),
    }))
}

fn stop(reason: &'static str) -> Decoded {
    Decoded::Control(Box::new(move |_, _| Err(String::from(reason).into())))
}

fn set_hardware_register(i: &mut Instruction) -> Decode<Decoded> {
    const MODE: u16 = 1;
    const FLAT_SCRATCH: [u16; 2] = [20, 21];
    const ROUNDING_BITS: u64 = 0xf;
    let (register, first, bits) = (
        i.immediate & 63,
        i.immediate >> 6 & 31,
        (i.immediate >> 11) + 1,
    );
    if FLAT_SCRATCH.contains(&register) {
        return Ok(Decoded::Nothing);
    }
    if register != MODE {
        return Err(format!("unknown hardware register {register}"));
    }
    let value = i.operands.back().ok_or("no value")?.scalar(Kind::B32)?;
    Ok(Decoded::Plain(Box::new(move |wave, _| {
        match ((value.pair(wave) & ((1 << bits) - 1)) << first) & ROUNDING_BITS {
            0 => Ok(()),
            _ => Err(String::from("only rounding to nearest is simulated").into()),
        }
    })))
}
