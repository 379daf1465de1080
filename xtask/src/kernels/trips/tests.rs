use super::*;

/// Instructions are separated by `;` and take four bytes each. A branch names a `label:`.
fn assemble(text: &str) -> Vec<Line> {
    let lines = Vec::from_iter(text.split(';').map(str::trim));
    let line = |(index, line): (usize, &&str)| {
        let mut text = line
            .split_once(": ")
            .map_or(*line, |(_, text)| text)
            .to_owned();
        if let Some((name, label)) = text.split_once(' ').filter(|_| text.contains("branch")) {
            let is_target = |line: &&str| line.starts_with(&format!("{label}: "));
            let words = lines.iter().position(is_target).unwrap() as i16 - index as i16 - 1;
            text = format!("{name} {}", words as u16);
        }
        let address = 4 * index as u64;
        Line { address, text }
    };
    lines.iter().enumerate().map(line).collect()
}

const A: &str = "global_load_b128 v[0:3], v20, s[0:1]";
const B: &str = "global_load_b128 v[4:7], v20, s[0:1]";
const STORE_A: &str = "ds_store_b128 v21, v[0:3]";
const DOT_A: &str = "v_dot4_i32_iu8 v8, v0, v9, v8";
const DOT_B: &str = "v_dot4_i32_iu8 v8, v4, v9, v8";
const WMMA: &str = "v_wmma_f32_16x16x16_f16 v[24:31], v[32:39], v[40:47], v[24:31]";
const ALL: &str = "s_waitcnt vmcnt(0)";
const OLDER: &str = "s_waitcnt vmcnt(1)";

fn only_trip(target: &str, body: &str) -> Trip {
    let code = assemble(&format!(
        "s_nop 0; top: {body}; s_cbranch_scc1 top; s_endpgm"
    ));
    let [trip] = main_loops(&code, target).try_into().unwrap();
    trip
}

/// The drains and the share of covered products, which must be the same wherever the loop starts.
fn verdict(body: &[&str]) -> (usize, usize) {
    let mut verdicts = Vec::from_iter((0..body.len()).map(|start| {
        let trip = only_trip(
            "gfx1100",
            &[&body[start..], &body[..start]].concat().join(";"),
        );
        (trip.drains.len(), trip.covered_percent)
    }));
    verdicts.dedup();
    assert_eq!(verdicts.len(), 1, "{verdicts:?}");
    verdicts[0]
}

#[test]
fn a_prefetch_for_lds_drains_if_it_is_waited_for_before_the_products() {
    assert_eq!(verdict(&[A, WMMA, ALL, STORE_A, "s_barrier"]), (0, 100));
    assert_eq!(verdict(&[A, ALL, WMMA, STORE_A, "s_barrier"]), (1, 0));
    assert_eq!(verdict(&[A, WMMA, ALL, WMMA, STORE_A]), (1, 50));
}

#[test]
fn each_slot_of_a_ring_drains_if_it_waits_for_the_others() {
    assert_eq!(verdict(&[OLDER, DOT_A, A, OLDER, DOT_B, B]), (0, 100));
    assert_eq!(verdict(&[ALL, DOT_A, A, OLDER, DOT_B, B]), (1, 50));
    assert_eq!(verdict(&[ALL, DOT_A, A, ALL, DOT_B, B]), (2, 0));
}

#[test]
fn waits_that_step_down_to_zero_are_one_drain() {
    let (scale, scaled) = ("global_load_u16 v10, v20, s[2:3]", "v_mul_f32 v8, v8, v10");
    let body = [
        OLDER,
        ALL,
        DOT_A,
        A,
        "s_waitcnt vmcnt(2)",
        DOT_B,
        scaled,
        B,
        scale,
    ];
    assert_eq!(verdict(&body), (1, 50));
}

#[test]
fn a_trip_takes_one_side_of_a_uniform_if() {
    let body = format!(
        "s_cbranch_scc1 edge; {A}; s_cbranch_execnz loaded; \
         edge: global_load_b64 v[0:1], v20, s[0:1]; {ALL}; global_load_b64 v[2:3], v20, s[0:1]; \
         loaded: {WMMA}; {ALL}; {STORE_A}"
    );
    let trip = only_trip("gfx1100", &body);
    assert_eq!((trip.loads, trip.drains), (1, vec![]));
}

#[test]
fn a_loop_with_no_prefetch_drains_none_and_covers_nothing() {
    assert_eq!(verdict(&[A, B, ALL, DOT_A, DOT_B]), (0, 0));
    assert_eq!(verdict(&[A, ALL, STORE_A, "s_barrier", WMMA]), (0, 0));
}

#[test]
fn a_trip_takes_the_branches_that_work_and_leaves_the_rare_ones() {
    let trip = only_trip(
        "gfx1100",
        &format!(
            "s_and_saveexec_b32 s4, vcc_lo; s_cbranch_execz loaded; {A}; loaded: s_cbranch_vccz masked; \
             global_load_b32 v10, v20, s[2:3]; {ALL}; v_mov_b32 v11, v10; masked: {WMMA}; \
             s_cbranch_vccz stored; {ALL}; {STORE_A}; stored: s_barrier"
        ),
    );
    assert_eq!(
        (trip.loads, trip.lds_accesses, trip.vector_instructions),
        (1, 1, 0)
    );
    assert_eq!((trip.drains, trip.covered_percent), (vec![], 100));
}

#[test]
fn an_inner_loop_can_drain_the_prefetch_of_the_one_around_it() {
    let keys =
        format!("keys: global_load_b32 v10, v20, s[2:3]; {ALL}; {WMMA}; s_cbranch_scc0 keys");
    let trip = only_trip("gfx1100", &format!("{STORE_A}; {A}; {keys}; s_barrier"));
    assert_eq!((trip.address, trip.drains), (4, vec![16]));

    // With wide loads of its own, the inner loop is a main loop as well.
    let keys = format!("keys: {B}; {ALL}; v_mov_b32 v9, v4; {WMMA}; s_cbranch_scc0 keys");
    let code = assemble(&format!(
        "top: {STORE_A}; {A}; {keys}; s_cbranch_scc1 top; s_endpgm"
    ));
    let trips = main_loops(&code, "gfx1100").into_iter();
    let found = Vec::from_iter(trips.map(|trip| (trip.address, trip.drains)));
    assert_eq!(found, [(8, vec![]), (0, vec![12])]);
}

#[test]
fn the_loop_over_tiles_is_not_a_main_loop_and_one_entered_in_its_middle_is() {
    let code = format!(
        "tiles: {A}; s_branch middle; top: {A}; {WMMA}; middle: {ALL}; {STORE_A}; \
         s_cbranch_scc1 top; s_cbranch_scc0 tiles; s_endpgm"
    );
    let [trip] = main_loops(&assemble(&code), "gfx1100").try_into().unwrap();
    assert_eq!(
        (trip.address, trip.loads, trip.covered_percent),
        (16, 1, 100)
    );
    assert_eq!(
        main_loops(
            &assemble(&format!("{A}; {ALL}; {WMMA}; s_endpgm")),
            "gfx1100"
        ),
        []
    );
}

#[test]
fn the_summary_reads_cdnas_and_rdna4s_spellings() {
    let cdna = only_trip(
        "gfx90a",
        "global_load_dwordx4 v[0:3], v20, s[0:1]; s_waitcnt vmcnt(0) lgkmcnt(0); s_barrier; \
         v_accvgpr_write_b32 a0, v9; v_mfma_f32_16x16x16f16 a[0:3], v[4:5], v[6:7], a[0:3]; \
         v_accvgpr_read_b32 v9, a0; ds_write_b128 v21, v[0:3]",
    );
    let expected = Trip {
        address: 4,
        vector_instructions: 2,
        matrix_instructions: 1,
        issue: Issue {
            matrix_cycles: 32,
            vector_cycles: 8,
            scalar_instructions: 2,
        },
        lds_accesses: 1,
        loads: 1,
        barriers: 1,
        agpr_copies: 2,
        drains: vec![8],
        covered_percent: 0,
    };
    assert_eq!(cdna, expected);
    let barrier = "s_wait_loadcnt_dscnt 0x0; s_barrier_signal -1; s_barrier_wait 0xffff";
    let rdna4 = only_trip("gfx1201", &format!("{A}; {barrier}; {WMMA}; {STORE_A}"));
    assert_eq!((rdna4.barriers, rdna4.drains), (1, vec![8]));
}
