//! rocBLAS's kernels for gfx1201 use no matrix instruction. hipBLASLt's do, so they check RDNA4's.

use crate::gemm::{check_products, Gemm, BF16, F16};
use crate::hip::{arch, call, open, rocm_path};
use half::{bf16, f16};
use libloading::Library;

const HIP_F32: u32 = 0;
const HIP_F16: u32 = 2;
const HIP_BF16: u32 = 14;
const COMPUTE_F32: u32 = 2;
/// Its transposing loads read whole tiles, past the end of a matrix.
const PADDING: usize = 1 << 16;

#[test]
fn products_of_halves_on_rdna4() {
    if arch() != "gfx1201" || std::env::var("CANDLE_SIM_ROCM").as_deref() != Ok("7") {
        return eprintln!("only ROCm 7 has hipBLASLt here, and only for gfx1201");
    }
    let library = Box::leak(Box::new(open(&rocm_path("lib/libhipblaslt.so.1"))));
    let mut handle = 0usize;
    assert_eq!(call!(library, hipblasLtCreate(&raw mut handle)), 0);
    check_products(F16, f16::from_f64, PADDING, |gemm| {
        multiply(library, handle, HIP_F16, gemm)
    });
    check_products(BF16, bf16::from_f64, PADDING, |gemm| {
        multiply(library, handle, HIP_BF16, gemm)
    });
}

fn multiply(library: &Library, handle: usize, element: u32, gemm: &Gemm) -> i32 {
    let ([m, n, k, batch], [alpha, beta]) = (gemm.shape, gemm.scalars);
    let mut product = 0usize;
    assert_eq!(
        call!(
            library,
            hipblasLtMatmulDescCreate(&raw mut product, COMPUTE_F32, HIP_F32)
        ),
        0
    );
    for (attribute, transposed) in gemm.transposed.into_iter().enumerate() {
        let operation = 111 + u32::from(transposed);
        let status = call!(
            library,
            hipblasLtMatmulDescSetAttribute(product, attribute, &raw const operation, 4usize)
        );
        assert_eq!(status, 0);
    }
    let layout = |rows: usize, columns: usize, transposed| {
        let (rows, columns) = if transposed {
            (columns, rows)
        } else {
            (rows, columns)
        };
        let mut layout = 0usize;
        let status = call!(
            library,
            hipblasLtMatrixLayoutCreate(&raw mut layout, element, rows, columns, rows)
        );
        assert_eq!(status, 0);
        layout
    };
    let [of_a, of_b, of_c] = [
        layout(m, k, gemm.transposed[0]),
        layout(k, n, gemm.transposed[1]),
        layout(m, n, false),
    ];
    let statuses = (0..batch).map(|index| {
        let matrix = |which: usize, count: usize| gemm.matrices[which] + (2 * index * count) as u64;
        let (a, b, c, none) = (matrix(0, m * k), matrix(1, k * n), matrix(2, m * n), 0usize);
        call!(
            library,
            hipblasLtMatmul(
                handle,
                product,
                &raw const alpha,
                a,
                of_a,
                b,
                of_b,
                &raw const beta,
                c,
                of_c,
                c,
                of_c,
                none,
                none,
                none,
                none
            )
        )
    });
    statuses.max().unwrap()
}
