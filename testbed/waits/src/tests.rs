use crate::Generation::{self, *};
use crate::{d16_hazards, Block, Counters, Line};

/// Instructions are separated by semicolons, and take four bytes each.
fn listing(code: &str) -> Vec<Line> {
    let line = |(index, text): (usize, &str)| Line {
        address: 4 * index as u64,
        text: text.trim().into(),
    };
    code.split(';').enumerate().map(line).collect()
}

fn run(generation: Generation, code: &str) -> Result<(), String> {
    let mut block = Block::new(generation);
    for line in listing(code) {
        block.push(line.address, &line.text);
    }
    let outcome = Counters::default().run(&block);
    outcome.map_err(|(_, conflict)| conflict.to_string())
}

/// `code` must be sound with `enough` in place of `WAIT`, and have the fault with `too_little`.
#[track_caller]
fn needs(generation: Generation, code: &str, [enough, too_little]: [&str; 2], fault: &str) {
    assert_eq!(run(generation, &code.replace("WAIT", enough)), Ok(()));
    let found = run(generation, &code.replace("WAIT", too_little)).unwrap_err();
    assert!(found.contains(fault), "{found}");
}

#[test]
fn loads_complete_in_turn() {
    let code = "global_load_b64 v[2:3], v0, s[0:1]; global_load_b32 v4, v0, s[0:1]; WAIT; \
                v_add_f32_e64 v5, -|v3|, 1.0";
    let fault = "missing wait: v[2:3]";
    for generation in [Gfx9, Gfx10, Gfx11] {
        let waits = ["s_waitcnt vmcnt(1)", "s_waitcnt vmcnt(2) lgkmcnt(0)"];
        needs(generation, code, waits, fault);
    }
    needs(
        Gfx12,
        code,
        ["s_wait_loadcnt 0x1", "s_wait_dscnt 0x0"],
        fault,
    );
    let waits = ["s_wait_loadcnt_dscnt 0x102", "s_wait_loadcnt_dscnt 0x201"];
    needs(Gfx12, code, waits, fault);
}

#[test]
fn only_gfx9_counts_stores_with_loads() {
    let code = "global_load_dword v2, v0, s[0:1]; global_store_dword v0, v1, s[0:1]; \
                s_waitcnt vmcnt(1); v_mov_b32_e32 v2, 0";
    assert_eq!(run(Gfx9, code), Ok(()));
    assert!(run(Gfx10, code)
        .unwrap_err()
        .contains("v2 is touched before vmcnt"));
}

#[test]
fn scalar_loads_complete_in_any_order() {
    let code = "s_load_b32 s4, s[0:1], 0x0; s_load_b32 s5, s[0:1], 0x4; WAIT; s_mov_b32 s6, s4";
    let waits = ["s_waitcnt lgkmcnt(0)", "s_waitcnt lgkmcnt(1)"];
    needs(Gfx11, code, waits, "s4");
    needs(
        Gfx12,
        code,
        ["s_wait_kmcnt 0x0", "s_wait_dscnt 0x0"],
        "kmcnt",
    );
    // So one that follows an LDS load says nothing of it.
    let code = "ds_read_b32 v1, v0; s_load_dword s4, s[0:1], 0x0; WAIT; v_mov_b32_e32 v2, v1";
    needs(Gfx9, code, waits, "v1");
}

#[test]
fn a_flat_load_needs_both_counters() {
    let code = "flat_load_b32 v2, v[0:1]; WAIT; v_mov_b32_e32 v3, v2";
    for (half, other) in [("vmcnt(0)", "lgkmcnt"), ("lgkmcnt(0)", "vmcnt")] {
        let waits = [
            "s_waitcnt vmcnt(0) lgkmcnt(0)",
            &format!("s_waitcnt {half}"),
        ];
        needs(Gfx11, code, waits, other);
    }
}

#[test]
fn a_load_may_replace_only_one_that_it_cannot_overtake() {
    let twice = "global_load_b32 v2, v0, s[0:1]; global_load_b32 v2, v1, s[0:1]";
    assert_eq!(run(Gfx11, twice), Ok(()));
    assert!(run(Gfx12, twice).is_err());
    assert!(run(Gfx11, "global_load_b32 v2, v0, s[0:1]; ds_load_b32 v2, v1").is_err());
}

#[test]
fn an_atomic_loads_only_if_it_returns() {
    let code = "global_atomic_add_u32 v2, v0, v1, s[0:1] WAIT; v_mov_b32_e32 v2, 0";
    needs(Gfx11, code, ["", "glc"], "v2");
    needs(Gfx12, code, ["", "th:TH_ATOMIC_RETURN"], "v2");
}

#[test]
fn a_full_counter_stalls_the_wave() {
    let code = "ds_read_b32 v1, v0; WAIT v_mov_b32_e32 v2, v1";
    let stores = |count| "ds_write_b32 v0, v0;".repeat(count);
    needs(Gfx9, code, [&stores(15), &stores(14)], "v1");
}

#[test]
fn a_half_is_apart_from_the_other_only_in_the_same_unit() {
    let load = "global_load_d16_b16 v2, v0, s[0:1];";
    for fine in [
        "global_load_d16_hi_b16 v2, v1, s[0:1]",
        "global_store_d16_hi_b16 v1, v2, s[0:1]",
    ] {
        assert_eq!(run(Gfx11, &format!("{load} {fine}")), Ok(()));
    }
    for early in ["v_mov_b16_e32 v2.h, 0", "ds_load_u16_d16_hi v2, v1"] {
        let waits = ["s_waitcnt vmcnt(0)", "s_nop 0"];
        needs(
            Gfx11,
            &format!("{load} WAIT; {early}"),
            waits,
            "16-bit load hazard",
        );
    }
    let code = "global_load_short_d16 v2, v0, s[0:1]; ds_read_u16_d16_hi v2, v1";
    assert_eq!(run(Gfx10, code), Ok(()));
}

#[test]
fn the_scan_takes_every_branch() {
    let hazards = |code: &str| {
        let listing = listing(code);
        let found = d16_hazards(&listing, Gfx11);
        Vec::from_iter(
            found
                .iter()
                .map(|(line, conflict)| (conflict.load, line.address)),
        )
    };
    let (load, wait) = ("ds_load_u16_d16 v2, v0", "s_waitcnt lgkmcnt(0)");
    let touch = "v_mov_b16_e32 v2.h, 0";
    let skip = |words| format!("{load}; s_cbranch_execz {words}; {wait}; {touch}; s_endpgm");
    assert_eq!(hazards(&skip(0)), []);
    assert_eq!(hazards(&skip(1)), [(0, 12)]);
    let again = |last| format!("{touch}; {load}; {last}; s_cbranch_scc1 65532; s_endpgm");
    assert_eq!(hazards(&again(wait)), []);
    assert_eq!(hazards(&again("s_waitcnt lgkmcnt(1)")), [(4, 0)]);
    let far = "s_getpc_b64 s[0:1]; s_add_u32 s0, s0, 0xc; s_setpc_b64 s[0:1]";
    assert_eq!(
        hazards(&format!("{load}; {far}; {wait}; {touch}")),
        [(0, 20)]
    );
}
