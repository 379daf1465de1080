//! The counts of `--cost`, on kernels whose counts can be worked out on paper.

use crate::child::in_child;
use crate::hip::{arch, wave_size, Buffer, Module};
use kernel_cost::Count::*;
use kernel_cost::{Counts, Record};
use std::path::Path;
use std::{fs, process, thread};

/// The dispatches of `cost.hip`'s kernels that `body` makes, and the report.
fn logged(seed: &str, body: impl FnOnce(&Module)) -> (Vec<Record>, String) {
    let test = thread::current().name().unwrap().replace(':', "-");
    let log = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{test}-{}", process::id()));
    let path = log.to_str().unwrap();
    let settings = [("COST", "1"), ("COST_LOG", path), ("SEED", seed)];
    let outcome = in_child(&settings, || body(&Module::new("cost.hip"))).succeeded();
    let lines = fs::read_to_string(&log).unwrap();
    fs::remove_file(log).unwrap();
    let records = lines
        .lines()
        .map(|line| serde_json::from_str(line).unwrap());
    let ours = records.filter(|record: &Record| !record.kernel.starts_with("__amd"));
    (ours.collect(), outcome.stderr)
}

fn counted<const N: usize>(body: impl FnOnce(&Module)) -> [Counts; N] {
    let counts = logged("0", body).0.into_iter().map(|record| record.counts);
    Vec::from_iter(counts).try_into().unwrap()
}

fn one_wave(module: &Module, kernel: &str, arguments: &[u64]) {
    module.run(kernel, 1, wave_size(), arguments);
}

fn lanes() -> i64 {
    wave_size() as i64
}

/// The bytes of a line of L0 and of L2, and of all of L0.
fn caches() -> (i64, i64, i64) {
    match &*arch() {
        "gfx906" => (64, 64, 16 << 10),
        "gfx90a" => (64, 128, 16 << 10),
        "gfx1030" => (128, 128, 16 << 10),
        "gfx1201" => (128, 256, 32 << 10),
        _ => (128, 128, 32 << 10),
    }
}

#[test]
fn lds_conflicts_follow_the_stride() {
    let counts: [_; 7] = counted(|module| {
        for stride in [0, 1, 2, 32, 33] {
            one_wave(module, "lds_words", &[stride]);
        }
        for stride in [1, 8] {
            one_wave(module, "lds_quads", &[stride]);
        }
    });
    // For each 32 lanes: the phases of the read and of the write, and the read's conflicts.
    let expected = [(2, 0), (2, 0), (2, 1), (2, 31), (2, 0), (8, 0), (8, 4 * 7)];
    let halves = lanes() / 32;
    assert_eq!(
        counts.map(|counts| (counts[LdsCycles], counts[LdsConflicts])),
        expected.map(|(phases, extra)| (halves * (phases + extra), halves * extra))
    );
}

#[test]
fn a_strided_load_wastes_the_rest_of_each_line() {
    let (records, report) = logged("0", |module| {
        let (input, out) = (Buffer::new(&[0u32; 4096]), Buffer::new(&[0u32; 64]));
        for stride in [1, 64] {
            one_wave(module, "gather", &[input.address, out.address, stride]);
        }
    });
    let (row, (line, l2_line, _)) = (4 * lanes(), caches());
    let bytes = |record: &Record| {
        let loads = [FilledBytes, WastedBytes, MemoryReadBytes];
        let others = [UsedBytes, TouchedBytes, StoredBytes, MemoryWrittenBytes];
        (
            loads.map(|count| record.counts[count]),
            others.map(|count| record.counts[count]),
        )
    };
    let (lines, in_l2) = (lanes() * line, row.max(l2_line));
    assert_eq!(
        bytes(&records[0]),
        ([row, 0, in_l2], [2 * row, 2 * row, row, in_l2])
    );
    assert_eq!(
        bytes(&records[1]),
        (
            [lines, lines - row, lanes() * l2_line],
            [2 * row, lines + row, row, in_l2]
        )
    );
    let worst = report.split_once("wasted of fill %").unwrap().1;
    let worst = worst.lines().nth(1).unwrap();
    assert!(worst.contains(&format!(" {} ", lines - row)), "{report}");
    assert!(
        worst.contains("gather: `global_load_") && worst.contains("` at 0x"),
        "{report}"
    );
}

#[test]
fn l0_keeps_what_fits_until_it_is_invalidated() {
    let (_, _, l0) = caches();
    let counts: [_; 3] = counted(|module| {
        let input = Buffer::new(&[0u32; 16384]);
        for (bytes, invalidates) in [(l0, 0), (l0, 1), (2 * l0, 0)] {
            let arguments = [
                input.address,
                lanes() as u64,
                bytes as u64 / 4,
                3,
                invalidates,
            ];
            one_wave(module, "sweep", &arguments);
        }
    });
    assert_eq!(
        counts
            .map(|counts| [TouchedBytes, FilledBytes, MemoryReadBytes].map(|count| counts[count])),
        [
            [3 * l0, l0, l0],
            [3 * l0, 3 * l0, l0],
            [6 * l0, 6 * l0, 2 * l0]
        ]
    );
}

#[test]
fn units_share_l2_until_it_overflows() {
    const LARGER_THAN_L2: u64 = 9 << 20;
    let [shared, overflowing] = counted(|module| {
        let (input, lanes) = (Buffer::<u32>::uninitialized(9 << 18), lanes() as u64);
        module.run(
            "sweep",
            16,
            wave_size(),
            &[input.address, lanes, 1024, 1, 0],
        );
        one_wave(
            module,
            "sweep",
            &[input.address, lanes, LARGER_THAN_L2 / 4, 2, 0],
        );
    });
    let dies = if arch() == "gfx942" { 8 } else { 1 };
    assert_eq!(
        [shared[FilledBytes], shared[MemoryReadBytes]],
        [16 * 4096, dies * 4096]
    );
    assert_eq!(overflowing[MemoryReadBytes], 2 * LARGER_THAN_L2 as i64);
}

#[test]
fn only_loads_that_wait_for_each_other_are_more_round_trips() {
    let [chase, relay, batch, near, far] = counted(|module| {
        let next = Buffer::new(&Vec::from_iter(0..256u32));
        one_wave(module, "chase", &[next.address, 5]);
        module.run("relay", 1, 2 * wave_size(), &[next.address, lanes() as u64]);
        one_wave(module, "two_of_four", &[next.address]);
        for index in [7, 8] {
            one_wave(module, "far_argument", &[index; 32]);
        }
    });
    let latency = |counts: &Counts| {
        [Waits, Drains, OutstandingBytes, RoundTrips, ArgumentTrips].map(|count| counts[count])
    };
    let row = 4 * lanes();
    assert_eq!(latency(&chase), [5, 5, 5 * row, 1 + 5, 1]);
    assert_eq!(latency(&relay), latency(&chase));
    assert_eq!(latency(&batch), [2, 1, (4 + 2) * row, 1 + 1, 1]);
    assert_eq!(latency(&near), [0, 0, 0, 1, 1]);
    assert_eq!(latency(&far), [0, 0, 0, 2, 2]);
}

#[test]
fn a_trip_of_a_loop_costs_its_instructions_cycles() {
    let [short, mut long] = counted(|module| {
        for trips in [1, 11] {
            module.run("arithmetic", 3, 2 * wave_size(), &[trips]);
        }
    });
    long.add(&short, -1);
    let matrix = match &*arch() {
        "gfx906" | "gfx1030" => 0,
        "gfx942" | "gfx1201" => 16,
        _ => 32,
    };
    // Two at full rate and one at a quarter. gfx9 takes four cycles over a wave.
    let vector = (2 + 4) * if lanes() == 64 { 4 } else { 1 };
    let trips = 3 * 2 * 10;
    assert_eq!(
        [long[MatrixCycles], long[VectorCycles]],
        [trips * matrix, trips * vector]
    );
}

#[test]
fn workgroups_that_do_not_fit_take_another_round() {
    let units = match &*arch() {
        "gfx906" => 60,
        "gfx90a" => 104,
        "gfx942" => 304,
        "gfx1030" => 40,
        "gfx1151" => 20,
        "gfx1201" => 32,
        _ => 48,
    };
    // A unit has four SIMDs, and 64 KiB of LDS on gfx9 or 128 on RDNA.
    let resident = if lanes() == 64 { 1 } else { 3 };
    let slots = units * resident;
    let [full, over] = counted(|module| {
        for workgroups in [slots, slots + 1] {
            module.run("holds_40_kib", workgroups as usize, 4 * wave_size(), &[]);
        }
    });
    let grid = |counts: &Counts| [Occupancy, Rounds, Slots].map(|count| counts[count]);
    assert_eq!(grid(&full), [resident, 1, slots]);
    assert_eq!(grid(&over), [resident, 2, 2 * slots]);
    let one_more_each = full.issue_cycles() / resident * (resident + 1);
    assert!(full.issue_cycles() > 0);
    assert_eq!(
        [full[BusiestCycles], over[BusiestCycles]],
        [full.issue_cycles(), one_more_each]
    );
}

#[test]
fn counts_do_not_depend_on_the_order_of_waves_or_on_threads() {
    let [first, second] = ["1", "2"].map(|seed| {
        let (_, report) = logged(seed, |module| {
            let input = Buffer::<u32>::uninitialized(16384);
            module.run("sweep", 200, 256, &[input.address, 256, 10240, 2, 0]);
        });
        report
    });
    assert!(first.contains("  sweep\n"), "{first}");
    assert_eq!(first, second);
}
