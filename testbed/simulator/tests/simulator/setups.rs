//! The machines and failures that a test can ask for, and the ways that HIP reaches the GPU.

use crate::child::in_child;
use crate::hip::{arch, call, open, rocm_path, Buffer, Module, HIP};
use std::ptr::null_mut;

const OUT_OF_MEMORY: i32 = 2;
const LAUNCH_FAILURE: i32 = 719;
const MIB: usize = 1 << 20;

fn attribute(number: u32, device: i32) -> i32 {
    let mut value = -1;
    assert_eq!(
        call!(HIP, hipDeviceGetAttribute(&raw mut value, number, device)),
        0
    );
    value
}

fn select(device: i32) {
    assert_eq!(call!(HIP, hipSetDevice(device)), 0);
}

#[test]
fn gpus_of_different_targets() {
    const INTEGRATED: u32 = 16;
    const WAVE_SIZE: u32 = 87;
    in_child(&[("ARCH", "gfx1036,gfx90a"), ("INTEGRATED", "0")], || {
        assert_eq!([0, 1].map(|device| attribute(INTEGRATED, device)), [1, 0]);
        assert_eq!([0, 1].map(|device| attribute(WAVE_SIZE, device)), [32, 64]);
        let [first, second] = [(0, "gfx1036"), (1, "gfx90a")].map(|(device, target)| {
            select(device);
            let buffer = Buffer::new(&[0u8; 4]);
            Module::for_target("faults.hip", target).run(
                "write_byte",
                1,
                1,
                &[buffer.address, device as u64],
            );
            buffer
        });
        assert_eq!([first.read(), second.read()], [[1, 0, 0, 0], [0, 1, 0, 0]]);
        assert_eq!(
            call!(
                HIP,
                hipMemcpyPeer(second.address, 1, first.address, 0, 4usize)
            ),
            0
        );
        assert_eq!(second.read(), [1, 0, 0, 0]);
        eprintln!("sound");
        Module::for_target("faults.hip", "gfx90a").run("write_byte", 1, 1, &[first.address, 0]);
    })
    .faulted(&["sound", "in the memory of GPU 0, from GPU 1"]);
}

#[test]
fn vram_size() {
    in_child(&[("VRAM", "256")], || {
        let held = Buffer::<u8>::uninitialized(160 * MIB);
        let (mut free, mut total) = (0usize, 0usize);
        assert_eq!(call!(HIP, hipMemGetInfo(&raw mut free, &raw mut total)), 0);
        assert_eq!(total, 256 * MIB);
        assert!((64 * MIB..=96 * MIB).contains(&free), "{free}");
        assert_eq!(
            Buffer::<u8>::try_uninitialized(100 * MIB).err(),
            Some(OUT_OF_MEMORY)
        );
        drop(held);
        Buffer::<u8>::uninitialized(160 * MIB);
    })
    .succeeded();
}

#[test]
fn failure_at_the_nth_allocation() {
    in_child(&[("FAIL_ALLOCATION", "3")], || {
        let errors = [(); 4].map(|()| Buffer::<u8>::try_uninitialized(100).err());
        assert_eq!(errors, [None, None, Some(OUT_OF_MEMORY), None]);
    })
    .succeeded();
}

#[test]
fn failure_at_the_nth_dispatch() {
    in_child(&[("FAIL_DISPATCH", "2")], || {
        let (module, out) = (Module::new("faults.hip"), Buffer::<u8>::uninitialized(1));
        let statuses =
            [(); 3].map(|()| module.try_run("write_byte", [1; 3], [1; 3], &[out.address, 0]));
        assert_eq!(statuses, [0, LAUNCH_FAILURE, LAUNCH_FAILURE]);
    })
    .succeeded();
}

#[test]
fn stats_count_dispatches_and_bytes() {
    let outcome = in_child(&[("STATS", "1")], || {
        let (module, out) = (Module::new("faults.hip"), Buffer::<u8>::uninitialized(100));
        for _ in 0..3 {
            module.run("write_byte", 2, 100, &[out.address, 0]);
        }
    });
    let table = outcome.succeeded().stderr;
    let row = table
        .lines()
        .find_map(|line| line.strip_suffix("write_byte"))
        .unwrap();
    let numbers: Vec<usize> = row
        .split_whitespace()
        .map(|number| number.parse().unwrap())
        .collect();
    let waves = 3 * 2 * 100usize.div_ceil(crate::hip::wave_size());
    assert_eq!(
        [numbers[0], numbers[1] % waves, numbers[2], numbers[3]],
        [3, 0, 16 * waves, 600]
    );
    assert!(numbers[1] > 3 * waves);
}

#[test]
fn unknown_target() {
    in_child(&[("ARCH", "gfx950")], || {
        drop(Buffer::<u8>::uninitialized(1))
    })
    .faulted(&["cannot simulate \"gfx950\"", "gfx1100"]);
}

#[test]
fn kernels_reach_pinned_host_memory() {
    let mut pinned = null_mut::<[u8; 4]>();
    assert_eq!(call!(HIP, hipHostMalloc(&raw mut pinned, 4usize, 0u32)), 0);
    unsafe { pinned.write([0; 4]) };
    Module::new("faults.hip").run("write_byte", 1, 2, &[pinned as u64, 1]);
    assert_eq!(unsafe { pinned.read() }, [0, 1, 1, 0]);
    assert_eq!(call!(HIP, hipHostFree(pinned)), 0);
}

#[test]
fn copies_and_fills_of_odd_sizes() {
    const DEVICE_TO_DEVICE: u32 = 3;
    for size in [3usize, 101, 70_001, 5 * MIB + 7] {
        let mut bytes: Vec<u8> = (0..size)
            .map(|index| (index * 7 + index / 509) as u8)
            .collect();
        let (from, to) = (Buffer::new(&bytes), Buffer::<u8>::uninitialized(size));
        assert_eq!(
            call!(
                HIP,
                hipMemcpy(to.address, from.address, size, DEVICE_TO_DEVICE)
            ),
            0
        );
        assert_eq!(call!(HIP, hipMemset(to.address + 1, 0xab, size / 2)), 0);
        bytes[1..][..size / 2].fill(0xab);
        assert!(to.read() == bytes, "{size} bytes");
    }
}

#[test]
fn code_from_hiprtc_runs() {
    let hiprtc = open(&rocm_path("lib/libhiprtc.so"));
    let source =
        c"extern \"C\" __global__ void root(float *x) { x[threadIdx.x] = sqrtf(x[threadIdx.x]); }";
    let option = format!("--offload-arch={}\0", arch());
    let (mut program, mut size, options) = (0usize, 0usize, [option.as_ptr()]);
    assert_eq!(
        call!(
            hiprtc,
            hiprtcCreateProgram(
                &raw mut program,
                source.as_ptr(),
                c"root.hip".as_ptr(),
                0,
                0usize,
                0usize
            )
        ),
        0
    );
    assert_eq!(
        call!(hiprtc, hiprtcCompileProgram(program, 1, options.as_ptr())),
        0
    );
    assert_eq!(call!(hiprtc, hiprtcGetCodeSize(program, &raw mut size)), 0);
    let mut image = vec![0u8; size];
    assert_eq!(call!(hiprtc, hiprtcGetCode(program, image.as_mut_ptr())), 0);
    std::mem::forget(hiprtc);
    let values = Buffer::new(&[4.0f32, 81.0]);
    Module::load(image).run("root", 1, 2, &[values.address]);
    assert_eq!(values.read(), [2.0, 9.0]);
}
