//! AMD's own GEMM kernels, which know nothing of the simulator, must give right products.

use crate::gemm::{self, Gemm, BF16, F16, F32, F64};
use crate::hip::{arch, call, open, rocm_path};
use half::{bf16, f16};
use libloading::Library;
use std::sync::LazyLock;

static ROCBLAS: LazyLock<Library> = LazyLock::new(|| open(&rocm_path("lib/librocblas.so")));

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
    let mut handle = 0usize;
    assert_eq!(call!(ROCBLAS, rocblas_create_handle(&raw mut handle)), 0);
    gemm::check_products(data_type, convert, 0, |gemm| multiply(handle, gemm));
    assert_eq!(call!(ROCBLAS, rocblas_destroy_handle(handle)), 0);
}

#[rustfmt::skip]
fn multiply(handle: usize, gemm: &Gemm) -> i32 {
    let Gemm { data_type, transposed, shape: [m, n, k, batch], scalars: [alpha, beta], matrices: [a, b, c] } = *gemm;
    let [operation_a, operation_b] = transposed.map(|transposed| 111 + u32::from(transposed));
    call!(ROCBLAS, rocblas_gemm_strided_batched_ex(
        handle, operation_a, operation_b, m, n, k, &raw const alpha,
        a, data_type, if transposed[0] { k } else { m }, m * k,
        b, data_type, if transposed[1] { n } else { k }, k * n, &raw const beta,
        c, data_type, m, m * n,
        c, data_type, m, m * n,
        batch, if data_type == F64 { F64 } else { F32 }, 0u32, 0i32, 0u32
    ))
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
