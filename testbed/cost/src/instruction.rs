//! What an instruction costs to issue, and what else it does that is counted, from its text.

use crate::hardware::{Family, Hardware};
use wait_counters::{Counter, Footprint};

/// The cost of one or more instructions to the SIMD that runs them, at its own wave size.
#[derive(Clone, Copy, Default, Debug, PartialEq)]
pub struct Issue {
    pub matrix_cycles: u32,
    pub vector_cycles: u32,
    pub scalar_instructions: u32,
}

impl Issue {
    pub fn add(&mut self, text: &str, hardware: &Hardware) {
        let name = mnemonic(text);
        if name.starts_with("v_wmma") || name.starts_with("v_mfma") {
            self.matrix_cycles += matrix_cycles(name, hardware.family).unwrap_or_default();
        } else if name.starts_with("v_") {
            // gfx9's SIMDs are 16 lanes wide, for waves of 64.
            let full_rate = if hardware.is_rdna() { 1 } else { 4 };
            self.vector_cycles += full_rate * slowdown(name, hardware.family);
        } else if name.starts_with("s_") {
            let is_hint = starts_with_any(name, &["s_wait", "s_nop", "s_delay_alu", "s_clause"]);
            self.scalar_instructions += u32::from(!is_hint);
        }
    }
}

fn mnemonic(text: &str) -> &str {
    text.split_whitespace().next().unwrap_or_default()
}

fn starts_with_any(name: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| name.starts_with(start))
}

/// How many full-rate instructions take as long. A dual instruction counts as one.
fn slowdown(name: &str, family: Family) -> u32 {
    const TRANSCENDENTAL: [&str; 7] = [
        "v_exp_", "v_log_", "v_rcp_", "v_rsq_", "v_sqrt_", "v_sin_", "v_cos_",
    ];
    const WIDE_MULTIPLY: [&str; 5] = [
        "v_mul_lo_u32",
        "v_mad_u64_",
        "v_mad_i64_",
        "v_mad_co_u64_",
        "v_mad_co_i64_",
    ];
    let (double, wide_multiply, wide_integer) = match family {
        Family::Vega => (2, 4, 2),
        Family::Cdna2 | Family::Cdna3 => (1, 1, 1),
        Family::Rdna2 => (16, 4, 2),
        Family::Rdna3 | Family::Rdna4 => (32, 4, 2),
    };
    let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    let transcendental = if starts_with_any(name, &TRANSCENDENTAL) {
        4
    } else {
        1
    };
    if has(&["_f64"]) {
        transcendental.max(double)
    } else if starts_with_any(name, &WIDE_MULTIPLY)
        || matches!(name, "v_mul_hi_u32" | "v_mul_hi_i32")
    {
        wide_multiply
    } else if has(&["_b64", "_i64", "_u64"]) {
        wide_integer
    } else {
        transcendental
    }
}

/// The multiply-adds of an instruction such as `v_mfma_f32_32x32x8f16`, over the SIMD's rate for
/// its inputs. `None` for a name of another form, which the simulator refuses to run.
fn matrix_cycles(name: &str, family: Family) -> Option<u32> {
    let mut shape = name.splitn(4, '_').nth(3)?.splitn(3, 'x');
    let size: u32 = shape.next()?.parse().ok()?;
    let rest = shape.nth(1)?;
    let (depth, inputs) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
    let depth: u32 = depth.parse().ok()?;
    let has = |part| inputs.contains(part);
    let per_cycle = match family {
        Family::Rdna3 if has("iu4") => 256,
        Family::Rdna3 => 128,
        Family::Rdna4 if has("iu") => 32 * depth,
        Family::Rdna4 => 256,
        _ if has("f64") && size == 4 => 16,
        Family::Cdna3 if has("xf32") => 128,
        _ if has("f64") || has("f32") => 32,
        // The forms with several blocks kept CDNA2's rate.
        Family::Cdna3 if has("b_") => 128,
        Family::Cdna3 if has("i8") => 512,
        Family::Cdna3 => 256,
        _ if has("bf16") && !has("_1k") => 64,
        _ => 128,
    };
    // A form too shallow to fill the wave's lanes works on several blocks at once.
    let items_per_lane = match family {
        Family::Rdna3 | Family::Rdna4 => 1,
        _ if has("xf32") => 2,
        _ if has("f64") || has("f32") => 1,
        _ if per_cycle == 64 => 2,
        _ => 4,
    };
    let blocks = (64 * items_per_lane / (size * depth)).max(1);
    Some(size * size * depth * blocks / per_cycle)
}

/// What the recorder must hear of, once the instruction has run.
#[derive(Clone, Copy)]
pub enum Effect {
    /// Any vector access: of global memory, scratch or LDS.
    Access {
        /// Whether it raises the counter of vector loads, as gfx9's stores do too.
        counted: bool,
        loads: bool,
    },
    /// Moves a word for each lane through LDS's crossbar, but not through its banks.
    Exchange,
    ScalarLoad,
    Wait {
        /// How many vector accesses may stay outstanding.
        vector: Option<u8>,
        scalar: bool,
    },
    Invalidate {
        counted: bool,
    },
}

impl Effect {
    pub fn of(text: &str, hardware: &Hardware) -> Option<Self> {
        let (name, footprint) = (mnemonic(text), Footprint::parse(text, hardware.generation));
        let counted = footprint.raises.contains(&Counter::Vector);
        let [vector, _, scalar] = footprint.waits;
        let scalar = scalar == Some(0);
        // With no scope, these two leave the cache as it is.
        let invalidates = matches!(name, "global_inv" | "buffer_inv") && text != name
            || starts_with_any(name, &["buffer_gl0_inv", "buffer_wbinvl1"]);
        Some(if invalidates {
            Effect::Invalidate { counted }
        } else if vector.is_some() || scalar {
            Effect::Wait { vector, scalar }
        } else if name.starts_with("s_load") {
            Effect::ScalarLoad
        } else if starts_with_any(name, &["ds_bpermute", "ds_permute", "ds_swizzle"]) {
            Effect::Exchange
        } else if starts_with_any(name, &["global_", "flat_", "buffer_", "scratch_", "ds_"]) {
            let loads = footprint.result.is_some() || name.contains("_load");
            Effect::Access { counted, loads }
        } else {
            return None;
        })
    }
}
