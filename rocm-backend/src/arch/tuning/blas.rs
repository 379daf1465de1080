//! For which types rocBLAS is faster than our GEMM.

use super::tunable::tunables;
use crate::arch::facts::Arch;
use candle_kernels::hip::DType;

tunables! {
    pub struct BlasTuning as blas for arch => {
        f64: bool = !is_rdna(arch), in false..=true, tries [false, true];
        // RDNA3.5 has one small tile for it, and hipBLASLt is reported at 1 TFLOP/s on RDNA4.
        f32: bool = !arch.is_any(&["gfx115", "gfx120"]), in false..=true, tries [false, true];
        f16: bool = has_fast_halves(arch), in false..=true, tries [false, true];
        bf16: bool = has_fast_halves(arch) && !arch.is_any(&["gfx906", "gfx10"]),
            in false..=true, tries [false, true];
        f16_to_f32: bool = !is_rdna(arch), in false..=true, tries [false, true];
        bf16_to_f32: bool = !is_rdna(arch) && !arch.is_any(&["gfx906"]),
            in false..=true, tries [false, true];
    }
}

/// The defaults follow rocBLAS's kernel files. Where it has none made for the target and the
/// types, it falls back on generic kernels that use no matrix or dot instruction.
fn is_rdna(arch: &Arch) -> bool {
    arch.is_any(&["gfx10", "gfx11", "gfx120"])
}

fn has_fast_halves(arch: &Arch) -> bool {
    let only_generic =
        arch.is_any(&["gfx120"]) || (arch.is_any(&["gfx115"]) && arch.rocm.major < 7);
    !only_generic || arch.rocm.uses_hipblaslt == Some(true)
}

impl BlasTuning {
    /// For every type, or for none.
    pub fn all(is_used: bool) -> Self {
        Self {
            f64: is_used,
            f32: is_used,
            f16: is_used,
            bf16: is_used,
            f16_to_f32: is_used,
            bf16_to_f32: is_used,
        }
    }

    /// Whether it gets products of `operands`, whose result is of that type or else f32.
    pub fn takes(&self, operands: DType, widens: bool) -> bool {
        match (operands, widens) {
            (DType::F16, false) => self.f16,
            (DType::F16, true) => self.f16_to_f32,
            (DType::BF16, false) => self.bf16,
            (DType::BF16, true) => self.bf16_to_f32,
            (DType::F64, _) => self.f64,
            _ => self.f32,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::facts::Rocm;

    #[test]
    fn rocblas_gets_the_types_that_it_has_kernels_for() {
        const ALL: &str = "f64 f32 f16 bf16 f16>f32 bf16>f32";
        for (name, major, uses_hipblaslt, expected) in [
            ("gfx906", 6, false, "f64 f32 f16 f16>f32"),
            ("gfx908", 6, false, ALL),
            ("gfx90a", 6, false, ALL),
            ("gfx942", 7, false, ALL),
            ("gfx950", 7, true, ALL),
            ("gfx1030", 7, false, "f32 f16"),
            ("gfx1100", 6, false, "f32 f16 bf16"),
            ("gfx1151", 6, false, ""),
            ("gfx1151", 6, true, "f16 bf16"),
            ("gfx1151", 7, false, "f16 bf16"),
            ("gfx1201", 7, false, ""),
            ("gfx1201", 7, true, "f16 bf16"),
            ("gfx1250", 7, false, ALL),
            ("unheard-of", 6, false, ALL),
        ] {
            let mut arch = Arch::new(name, 32, 1);
            arch.rocm = Rocm {
                major,
                uses_hipblaslt: Some(uses_hipblaslt),
            };
            use DType::*;
            let blas = BlasTuning::new(&arch);
            let types = [F64, F32, F16, BF16, F16, BF16].into_iter().enumerate();
            let taken = (types.zip(ALL.split(' ')))
                .filter(|&((at, dtype), _)| blas.takes(dtype, at >= 4))
                .map(|(_, name)| name);
            assert_eq!(Vec::from_iter(taken).join(" "), expected, "{name}");
        }
    }
}
