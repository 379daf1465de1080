//! What a GPU can do, and what is fast on it. No other module names a target or holds a threshold.

#[cfg(test)]
#[cfg(feature = "rocm")]
mod kernel_tests;
mod tuning;

pub use tuning::{AttentionAlgo, AttentionTuning, ConvAlgo, Forced, MatmulAlgo, Tuning};

/// What HIP calls a GPU whose target it could not work out.
pub const UNKNOWN_TARGET: &str = "gfx000";
/// One that every release of the compiler knows, and that no GPU of the tests is.
#[cfg(test)]
#[cfg(feature = "rocm")]
pub const FOREIGN_TARGET: &str = "gfx900";

/// Facts about a GPU, on which the correctness of a launch may rest.
#[derive(Clone, Debug)]
pub struct Arch {
    pub wave_size: usize,
    /// What one block runs on. On RDNA that is a workgroup processor, a pair of compute units.
    pub compute_units: usize,
    /// Whether our kernels multiply both half types on matrix cores there.
    pub has_matrix_cores: bool,
    /// Whether the matrix cores take subnormal halves for zero.
    pub flushes_subnormal_halves: bool,
    /// Whether it is built for graphics, with less memory speed and matrix rate than for compute.
    pub is_radeon: bool,
    pub limits: Limits,
}

/// Work beyond these is cut into parts. Tests lower them, to reach that code with small tensors.
#[derive(Clone, Debug)]
pub struct Limits {
    /// Elements, and the largest offset, in a launch that indexes with 32 bits.
    pub piece: usize,
    /// HIP fails a launch of 2^32 threads.
    pub threads: usize,
    /// Rows and columns in a rocBLAS call. Taller matmuls overflow its grid on gfx1201.
    pub blas_side: usize,
    /// What one matrix of a rocBLAS call's result may span. hipBLASLt drops stores past 2 GiB.
    pub blas_bytes: usize,
    pub blas_batch: usize,
}

/// An architecture with its tuning: all that the compiler knows of a GPU.
#[derive(Clone, Debug)]
pub struct Target {
    pub arch: Arch,
    pub tuning: Tuning,
}

impl Arch {
    /// A target of a family that is not listed is taken to be like the latest Instinct.
    pub fn new(target: &str, wave_size: usize, compute_units: usize) -> Self {
        let is_any = |families: &[&str]| families.iter().any(|name| target.starts_with(name));
        // gfx908 has none for bf16, and the kernels have no code for those that follow gfx120's.
        let lacks_matrix_cores =
            is_any(&["gfx8", "gfx90", "gfx10", "gfx12", "gfx13"]) && !is_any(&["gfx90a", "gfx120"]);
        Self {
            wave_size,
            compute_units,
            has_matrix_cores: !lacks_matrix_cores,
            flushes_subnormal_halves: target == "gfx90a",
            is_radeon: is_any(&["gfx1"]),
            limits: Limits {
                piece: 1 << 30,
                threads: 1 << 30,
                blas_side: 1 << 18,
                blas_bytes: (1 << 31) - 1,
                blas_batch: 1 << 15,
            },
        }
    }

    /// About how many threads it takes to fill the GPU.
    pub fn resident_threads(&self) -> usize {
        self.compute_units * 2048
    }
}

impl Target {
    pub fn new(arch: Arch) -> Self {
        Self {
            tuning: Tuning::new(arch.has_matrix_cores && !arch.is_radeon),
            arch,
        }
    }

    /// One of each family, at a usual size.
    #[cfg(test)]
    pub fn samples() -> Vec<Self> {
        let gpus = [
            ("gfx1100", 32, 48),
            ("gfx1030", 32, 40),
            ("gfx906", 64, 60),
            ("gfx90a", 64, 104),
            ("gfx942", 64, 304),
        ];
        Vec::from(gpus.map(|(name, wave, units)| Self::new(Arch::new(name, wave, units))))
    }
}

/// Whether AMD's builds of rocBLAS start hipBLASLt for the target, unless they are told otherwise.
pub fn rocblas_starts_hipblaslt(target: &str) -> bool {
    ["gfx950", "gfx1200", "gfx1201"].contains(&target)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_family_has_its_matrix_cores_and_its_route_for_prompts() {
        for (name, has_matrix_cores, dequantizes) in [
            ("gfx906", false, false),
            ("gfx908", false, false),
            ("gfx90a", true, true),
            ("gfx950", true, true),
            ("gfx1030", false, false),
            ("gfx1151", true, false),
            ("gfx1201", true, false),
            ("gfx1250", false, false),
        ] {
            let Target { arch, tuning } = Target::new(Arch::new(name, 32, 1));
            let route = tuning.matmul.min_dequant_gemm_m.is_some();
            let found = (arch.has_matrix_cores, route);
            assert_eq!(found, (has_matrix_cores, dequantizes), "{name}");
        }
    }
}
