//! What each family of GPUs can do.

/// Facts about a GPU, on which the correctness of a launch may rest.
#[derive(Clone, Debug)]
pub struct Arch {
    /// The compiler's name for it.
    pub name: String,
    pub rocm: Rocm,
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

/// The libraries that serve the GPU. Only speed rests on these.
#[derive(Clone, Debug, Default)]
pub struct Rocm {
    /// The first number of HIP's version.
    pub major: u32,
    /// Whether rocBLAS hands its products to hipBLASLt. `None` if rocBLAS is turned off.
    pub uses_hipblaslt: Option<bool>,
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

impl Arch {
    /// A target of a family that is not listed is taken to be like the latest Instinct.
    pub fn new(target: &str, wave_size: usize, compute_units: usize) -> Self {
        let is_any = |families: &[&str]| belongs(target, families);
        // gfx908 has none for bf16, and the kernels have no code for those that follow gfx120's.
        let lacks_matrix_cores =
            is_any(&["gfx8", "gfx90", "gfx10", "gfx12", "gfx13"]) && !is_any(&["gfx90a", "gfx120"]);
        Self {
            name: target.into(),
            rocm: Rocm::default(),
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

    pub(super) fn is_any(&self, families: &[&str]) -> bool {
        belongs(&self.name, families)
    }

    /// About how many threads it takes to fill the GPU.
    pub fn resident_threads(&self) -> usize {
        self.compute_units * 2048
    }
}

fn belongs(target: &str, families: &[&str]) -> bool {
    families.iter().any(|name| target.starts_with(name))
}
