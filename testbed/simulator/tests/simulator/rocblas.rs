//! AMD's own GEMM kernels, which know nothing of the simulator, must give right products.

use crate::hip::{arch, call, open, rocm_path, Buffer};
use crate::Random;
use half::{bf16, f16};
use libloading::Library;
use std::sync::LazyLock;

static ROCBLAS: LazyLock<Library> = LazyLock::new(|| open(&rocm_path("lib/librocblas.so")));

const F16: u32 = 150;
const F32: u32 = 151;
const F64: u32 = 152;
const BF16: u32 = 168;

/// m, n, k and the batch's size.
const SHAPES: [[usize; 4]; 8] = [
    [1, 1, 1, 1],
    [3, 2, 5, 1],
    [64, 64, 64, 2],
    [33, 17, 71, 3],
    [129, 65, 31, 1],
    [576, 1, 192, 1],
    [192, 41, 576, 1],
    [256, 272, 128, 1],
];

fn check_products<T: Copy + Default + PartialOrd + std::fmt::Debug>(
    data_type: u32,
    convert: fn(f64) -> T,
) {
    // Debian's ROCm 6 has no kernels for the later targets, and neither has any for the rest.
    let served = match rocm_path("lib/librocblas.so.4").exists() {
        true => "gfx906 gfx90a gfx1030 gfx1100",
        false => "gfx906 gfx90a gfx1030 gfx1100 gfx942 gfx1151 gfx1201",
    };
    if !served.split(' ').any(|target| target == arch()) {
        return eprintln!("rocBLAS has no library for {}", arch());
    }
    // RDNA3's sums of halves are inexact, which can tip the rounding of a result.
    let is_inexact = arch().starts_with("gfx11") && [F16, BF16].contains(&data_type);
    let slack = if is_inexact { 1e-3 } else { 0. };
    let mut handle = 0usize;
    assert_eq!(call!(ROCBLAS, rocblas_create_handle(&raw mut handle)), 0);
    let mut random = Random(1);
    for [m, n, k, batch] in SHAPES {
        for (transpose_a, transpose_b, beta) in [
            (false, false, 0.0),
            (true, false, 0.0),
            (false, true, 2.0),
            (true, true, 0.0),
        ] {
            let [a, b, c] = [m * k, k * n, m * n].map(|size| random.small_integers(size * batch));
            let expected = (0..m * n * batch).map(|index| {
                let (row, column, matrix) = (index % m, index / m % n, index / (m * n));
                let term = |depth: usize| {
                    let in_a = if transpose_a {
                        row * k + depth
                    } else {
                        depth * m + row
                    };
                    let in_b = if transpose_b {
                        depth * n + column
                    } else {
                        column * k + depth
                    };
                    a[matrix * m * k + in_a] * b[matrix * k * n + in_b]
                };
                let exact = (0..k).map(term).sum::<f64>() + beta * c[index];
                convert(exact - slack)..=convert(exact + slack)
            });

            let upload = |values: &[f64]| {
                Buffer::new(
                    &values
                        .iter()
                        .map(|&value| convert(value))
                        .collect::<Vec<_>>(),
                )
            };
            let (on_gpu_a, on_gpu_b) = (upload(&a), upload(&b));
            let result = if beta == 0.0 {
                Buffer::uninitialized(c.len())
            } else {
                upload(&c)
            };
            let scalar = |value: f64| {
                if data_type == F64 {
                    value.to_bits()
                } else {
                    (value as f32).to_bits().into()
                }
            };
            let (alpha_bits, beta_bits) = (scalar(1.0), scalar(beta));
            let status = call!(
                ROCBLAS,
                rocblas_gemm_strided_batched_ex(
                    handle,
                    111 + u32::from(transpose_a),
                    111 + u32::from(transpose_b),
                    m,
                    n,
                    k,
                    &raw const alpha_bits,
                    on_gpu_a.address,
                    data_type,
                    if transpose_a { k } else { m },
                    m * k,
                    on_gpu_b.address,
                    data_type,
                    if transpose_b { n } else { k },
                    k * n,
                    &raw const beta_bits,
                    result.address,
                    data_type,
                    m,
                    m * n,
                    result.address,
                    data_type,
                    m,
                    m * n,
                    batch,
                    if data_type == F64 { F64 } else { F32 },
                    0u32,
                    0i32,
                    0u32
                )
            );
            let case =
                format!("{m}x{n}x{k}, batch {batch}, transposes {transpose_a} {transpose_b}");
            assert_eq!(status, 0, "{case}");
            for (index, (got, expected)) in result.read().into_iter().zip(expected).enumerate() {
                assert!(
                    expected.contains(&got),
                    "element {index} of {case} is {got:?}, not {expected:?}"
                );
            }
        }
    }
    assert_eq!(call!(ROCBLAS, rocblas_destroy_handle(handle)), 0);
}

#[test]
fn f16_products() {
    check_products(F16, f16::from_f64);
}

#[test]
fn bf16_products() {
    check_products(BF16, bf16::from_f64);
}

#[test]
fn f32_products() {
    check_products(F32, |value| value as f32);
}

#[test]
fn f64_products() {
    check_products(F64, |value| value);
}
