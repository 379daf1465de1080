//! Operations across lanes, which have no host counterpart, against their documented results.

use crate::hip::{wave_size, Buffer, Module};
use crate::Random;

const NO_SOURCE: u32 = 999;

#[test]
fn exchanges() {
    let (module, lanes) = (Module::new("lanes.hip"), wave_size() as u32);
    let check = |kernel: &str, expected: &dyn Fn(u32) -> u32| {
        let out = Buffer::<u32>::uninitialized(lanes as usize);
        module.run(kernel, 1, lanes as usize, &[out.address]);
        assert_eq!(
            out.read(),
            (0..lanes).map(expected).collect::<Vec<_>>(),
            "{kernel}"
        );
    };
    let mirror = |x: u32, size: u32| x / size * size + size - 1 - x % size;
    check("own_lane", &|x| x);
    check("quad_perm", &|x| mirror(x, 4));
    check("row_shl", &|x| if x % 16 < 13 { x + 3 } else { NO_SOURCE });
    check("row_shr", &|x| if x % 16 >= 2 { x - 2 } else { NO_SOURCE });
    check("row_ror", &|x| if x % 16 >= 5 { x - 5 } else { x + 11 });
    check("row_mirror", &|x| mirror(x, 16));
    check("row_half_mirror", &|x| mirror(x, 8));
    check("zero_fill", &|x| if x % 16 == 0 { x } else { 2 * x - 1 });
    check("masked", &|x| {
        if x / 16 % 2 == 1 && x % 16 < 8 {
            mirror(x, 16)
        } else {
            NO_SOURCE
        }
    });
    check("inactive_source", &|x| {
        [0, NO_SOURCE, x.wrapping_sub(1), x.wrapping_sub(1)][x as usize % 4]
    });
    check("pull", &|x| (x * 5 + 3) % lanes);
    check("push", &|x| (x + lanes - 3) % lanes);
    check("swizzle_xor", &|x| x ^ 0x14);
    check("swizzle_quad", &|x| mirror(x, 4));
    check("read_lane", &|_| lanes - 2);
    check("first_active", &|x| if x < 5 { 0 } else { 5 });
    check("ballot", &|_| lanes.div_ceil(3));
    if lanes == 64 {
        check("row_bcast15", &|x| {
            [NO_SOURCE, 15, NO_SOURCE, 47][x as usize / 16]
        });
        check("row_bcast31", &|x| if x < 32 { NO_SOURCE } else { 31 });
        check("wave_shr", &|x| x.checked_sub(1).unwrap_or(NO_SOURCE));
    } else {
        check("row_share", &|x| x / 16 * 16 + 5);
        check("row_xmask", &|x| x ^ 6);
        check("eights", &|x| mirror(x, 8));
        check("same_row", &|x| mirror(x, 16));
        check("other_row", &|x| x ^ 16);
    }
}

#[test]
fn dot_products() {
    let mut random = Random(3);
    let pairs: Vec<[u8; 8]> = (0..128).map(|_| random.next().to_le_bytes()).collect();
    let (input, out) = (
        Buffer::new(&pairs),
        Buffer::<[i32; 3]>::uninitialized(pairs.len()),
    );
    Module::new("lanes.hip").run("dots", 1, pairs.len(), &[input.address, out.address]);
    for (bytes, got) in pairs.iter().zip(out.read()) {
        let dot = |count: usize, value: fn(u8) -> i32| {
            7 + (0..count)
                .map(|at| value(bytes[at]) * value(bytes[at + 4]))
                .sum::<i32>()
        };
        let signed = |byte| i32::from(byte as i8);
        assert_eq!(got, [dot(4, signed), dot(4, i32::from), dot(2, signed)]);
    }
}

#[test]
fn atomics() {
    let (words, sum) = (Buffer::new(&[0i32; 4]), Buffer::new(&[0u64]));
    let (single, double) = (Buffer::new(&[0f32]), Buffer::new(&[0f64]));
    Module::new("lanes.hip").run(
        "atomics",
        40,
        100,
        &[words.address, sum.address, single.address, double.address],
    );
    let total: i32 = (-300..3700).sum();
    assert_eq!(words.read(), [total, 8000, -300, -1]);
    assert_eq!(sum.read(), [(0..4000).sum::<u64>() << 30]);
    assert_eq!(
        (single.read()[0], double.read()[0]),
        (total as f32, total.into())
    );
}

#[test]
fn every_item_of_a_3d_grid_runs_once() {
    let counts = Buffer::new(&[0u32; 12 * 105]);
    assert_eq!(
        Module::new("lanes.hip").try_run("ids", [2, 3, 2], [5, 7, 3], &[counts.address]),
        0
    );
    assert_eq!(counts.read(), [1; 12 * 105]);
}
