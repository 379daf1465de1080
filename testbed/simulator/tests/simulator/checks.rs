//! Each check must fire on a planted fault, and stay quiet without it.

use crate::child::in_child;
use crate::hip::{Buffer, Module};

const POISON: u32 = 0x7fff_7fff;

fn assert_fault(file: &str, kernel: &str, message: &[&str]) {
    assert_fault_with(("AUDIT", "0"), file, kernel, message);
}

/// The sound run comes first, so a check that fired on it would leave no "sound" in the output.
fn assert_fault_with(setting: (&str, &str), file: &str, kernel: &str, message: &[&str]) {
    let outcome = in_child(&[setting], || {
        let (module, out) = (Module::new(file), Buffer::<u32>::uninitialized(128));
        module.run(kernel, 1, 128, &[out.address, 0]);
        eprintln!("sound");
        module.run(kernel, 1, 128, &[out.address, 1]);
    });
    outcome.faulted(&[&["sound", kernel, " at 0x"], message].concat());
}

#[test]
fn read_one_byte_past_an_allocation() {
    in_child(&[], || {
        let module = Module::new("faults.hip");
        let (input, out) = (Buffer::new(&[7u8; 101]), Buffer::<u8>::uninitialized(64));
        module.run("read_byte", 1, 64, &[input.address, out.address, 37]);
        eprintln!("sound");
        module.run("read_byte", 1, 64, &[input.address, out.address, 38]);
    })
    .faulted(&[
        "sound",
        "1-byte read of 0x",
        "offset 101 of the 101-byte",
        "read_byte",
        "`global_load_",
    ]);
}

#[test]
fn write_before_an_allocation() {
    in_child(&[("NO_CHECKS", "1")], || {
        let out = Buffer::<u8>::uninitialized(64);
        Module::new("faults.hip").run("write_byte", 1, 64, &[out.address, u64::MAX]);
    })
    .faulted(&[
        "1-byte write",
        "offset -1 of the 64-byte",
        "write_byte",
        "`global_store_",
    ]);
}

#[test]
fn use_after_free() {
    in_child(&[], || {
        let freed = Buffer::<u8>::uninitialized(64).address;
        let _same_size = Buffer::<u8>::uninitialized(64);
        Module::new("faults.hip").run("write_byte", 1, 64, &[freed, 0]);
    })
    .faulted(&["near no live allocation", "write_byte"]);
}

#[test]
fn fresh_memory_lds_and_registers_hold_poison() {
    in_child(&[], || {
        for length in [3, 3 << 20] {
            assert!(Buffer::<u32>::uninitialized(length)
                .read()
                .iter()
                .all(|&word| word == POISON));
        }
        let out = Buffer::new(&[0u32; 3]);
        Module::new("faults.hip").run("read_fresh", 1, 1, &[out.address]);
        assert_eq!(out.read(), [POISON; 3]);
    })
    .succeeded();
}

#[test]
fn the_seed_decides_the_order_of_waves_and_workgroups() {
    let orders = |setting| {
        let outcome = in_child(&[setting], || {
            let module = Module::new("faults.hip");
            let arrivals = |workgroups: usize, threads: usize| {
                let (counter, order) = (
                    Buffer::new(&[0u32]),
                    Buffer::<u32>::uninitialized(workgroups * threads / 64),
                );
                module.run(
                    "arrive",
                    workgroups,
                    threads,
                    &[counter.address, order.address],
                );
                order.read()
            };
            // Once other threads join in, only the first workgroup's place is fixed.
            eprint!("{:?};{}", arrivals(1, 256), arrivals(1000, 64)[0]);
        });
        let printed = outcome.succeeded().stderr;
        let (waves, first_workgroup) = printed.split_once(';').unwrap();
        (
            waves.to_owned(),
            first_workgroup.lines().next().unwrap().to_owned(),
        )
    };
    let in_order = orders(("NO_CHECKS", "1"));
    let [one, again, two] = ["1", "1", "2"].map(|seed| orders(("SEED", seed)));
    assert_eq!((&*in_order.0, &*in_order.1), ("[0, 1, 2, 3]", "0"));
    assert_eq!(one, again);
    assert!(one.0 != two.0 && one.1 != two.1, "{one:?} and {two:?}");
}

#[test]
fn lds_read_without_a_barrier() {
    assert_fault(
        "faults.hip",
        "reverse",
        &["LDS race", "read", "write", "`ds_"],
    );
}

#[test]
fn lds_written_by_two_waves() {
    assert_fault(
        "faults.hip",
        "overwrite",
        &["this write of offset 0 and the write by wave"],
    );
}

#[test]
fn barrier_that_a_wave_never_reaches() {
    assert_fault(
        "faults.hip",
        "leave_early",
        &["missed barrier", "`s_barrier"],
    );
}

#[test]
fn lds_overrun() {
    assert_fault(
        "faults.hip",
        "overrun_lds",
        &["offset 512 of 512 bytes of LDS"],
    );
}

#[test]
fn scratch_overrun() {
    assert_fault("faults.hip", "overrun_scratch", &["bytes of scratch"]);
}

#[test]
fn register_used_after_too_short_a_wait() {
    let message = ["missing wait: v40", "`v_mov_b32", "`global_load_"];
    assert_fault("faults.hip", "use_early", &message);
}

#[test]
fn register_overwritten_before_its_wait() {
    assert_fault(
        "faults.hip",
        "overwrite_early",
        &["missing wait: v40", "`ds_"],
    );
}

#[test]
fn scalar_register_used_before_its_wait() {
    assert_fault(
        "faults.hip",
        "use_scalar_early",
        &["missing wait: s60", "`s_load_"],
    );
}

#[test]
fn other_half_written_during_a_16_bit_load() {
    for target in ["gfx1100", "gfx1201"] {
        let message = ["16-bit load hazard", "v40.l", "`v_", "`global_load_d16"];
        assert_fault_with(("ARCH", target), "faults.hip", "write_other_half", &message);
    }
}

#[test]
fn trap() {
    assert_fault("faults.hip", "trap", &["the kernel trapped"]);
}

#[test]
fn unknown_mnemonic() {
    assert_fault(
        "unsupported.hip",
        "cube_face",
        &["unknown mnemonic v_cubeid_f32"],
    );
}

#[test]
fn the_audit_finds_an_instruction_that_never_runs() {
    in_child(&[("AUDIT", "1")], || {
        Module::new("unsupported.hip").run("cube_face", 1, 1, &[0, 0])
    })
    .faulted(&["audit", "unknown mnemonic v_cubeid_f32", "cube_face"]);
}
