//! Judges a library's matrix products.

use crate::hip::{arch, Buffer};
use crate::Random;

pub const F16: u32 = 150;
pub const F32: u32 = 151;
pub const F64: u32 = 152;
pub const BF16: u32 = 168;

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

/// C = alpha A B + beta C, in column-major matrices with no gaps.
pub struct Gemm {
    /// By rocBLAS's number for it.
    pub data_type: u32,
    pub transposed: [bool; 2],
    pub shape: [usize; 4],
    /// The bits of alpha and beta.
    pub scalars: [u64; 2],
    pub matrices: [u64; 3],
}

/// `multiply` returns the library's status. It may read `padding` elements past A and B.
pub fn check_products<T: Copy + Default + PartialOrd + std::fmt::Debug>(
    data_type: u32,
    convert: fn(f64) -> T,
    padding: usize,
    multiply: impl Fn(&Gemm) -> i32,
) {
    // RDNA3's sums of halves are inexact, which can tip the rounding of a result.
    let is_inexact = arch().starts_with("gfx11") && [F16, BF16].contains(&data_type);
    let slack = if is_inexact { 1e-3 } else { 0. };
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
            let [on_gpu_a, on_gpu_b] =
                [&a, &b].map(|values| upload(&[values, &vec![f64::NAN; padding][..]].concat()));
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
            let status = multiply(&Gemm {
                data_type,
                transposed: [transpose_a, transpose_b],
                shape: [m, n, k, batch],
                scalars: [scalar(1.0), scalar(beta)],
                matrices: [on_gpu_a.address, on_gpu_b.address, result.address],
            });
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
}
