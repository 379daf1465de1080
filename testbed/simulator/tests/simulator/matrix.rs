//! Matrix instructions against AMD's published layouts. The simulator follows the same tables, so
//! this is weaker evidence than `rocblas`.

use crate::hip::{arch, wave_size, Buffer, Module};
use crate::Random;

#[test]
fn only_gfx90a_flushes_denormal_inputs() {
    if ["gfx906", "gfx103"]
        .iter()
        .any(|family| arch().starts_with(family))
    {
        return eprintln!("{} has no matrix instructions", arch());
    }
    let denormal = 0.5f64.powi(20);
    let [a, b, c] = [denormal, 1.0, 0.0].map(|value| Buffer::new(&[value; 256]));
    Module::new("matrix.hip").run(
        "f16_16x16",
        1,
        wave_size(),
        &[a.address, b.address, c.address],
    );
    assert_eq!(
        c.read(),
        [if arch() == "gfx90a" {
            0.0
        } else {
            16.0 * denormal
        }; 256]
    );
}

#[test]
fn tiles_follow_the_published_layouts() {
    let common = [("f16_16x16", 16, 16), ("bf16_16x16", 16, 16)];
    let mfma = [
        ("bf16_32x8", 32, 8),
        ("f32_16x4", 16, 4),
        ("f32_32x2", 32, 2),
        ("f64_16x4", 16, 4),
    ];
    let tiles = match &*arch() {
        "gfx90a" => [&common[..], &mfma, &[("i8_16x16", 16, 16)]].concat(),
        "gfx942" => [&common[..], &mfma, &[("i8_16x32", 16, 32)]].concat(),
        "gfx1100" | "gfx1151" | "gfx1201" => {
            [common, [("i8_16x16", 16, 16), ("f16_to_f16", 16, 16)]].concat()
        }
        other => return eprintln!("{other} has no matrix instructions"),
    };
    let (module, mut random) = (Module::new("matrix.hip"), Random(4));
    for (kernel, size, depth) in tiles {
        let [a, b, c] = [depth, depth, size].map(|other| random.small_integers(size * other));
        let expected: Vec<f64> = (0..size * size)
            .map(|at| {
                c[at]
                    + (0..depth)
                        .map(|k| a[at / size * depth + k] * b[k * size + at % size])
                        .sum::<f64>()
            })
            .collect();
        let [a, b, c] = [a, b, c].map(|matrix| Buffer::new(&matrix));
        module.run(kernel, 1, wave_size(), &[a.address, b.address, c.address]);
        let is_inexact = arch().starts_with("gfx11") && kernel.ends_with("f16_16x16");
        assert_eq!(c.read() != expected, is_inexact, "{kernel}");
        let whole = Vec::from_iter(c.read().into_iter().map(f64::round));
        assert_eq!(whole, expected, "{kernel}");
    }
}
