//! What a GPU can do, and what is fast on it. No other module names a target or holds a threshold.

mod facts;
#[cfg(test)]
#[cfg(feature = "rocm")]
mod kernel_tests;
mod tuning;
pub mod tuning_file;

pub use facts::{Arch, Limits, Rocm};
pub use tuning::*;
pub use tuning_file::Unfit;

/// What HIP calls a GPU whose target it could not work out.
pub const UNKNOWN_TARGET: &str = "gfx000";
/// One that every release of the compiler knows, and that no GPU of the tests is.
#[cfg(test)]
#[cfg(feature = "rocm")]
pub const FOREIGN_TARGET: &str = "gfx900";

/// An architecture with its tuning: all that the compiler knows of a GPU.
#[derive(Clone, Debug)]
pub struct Target {
    pub arch: Arch,
    pub tuning: Tuning,
}

impl Target {
    pub fn new(arch: Arch) -> Self {
        Self {
            tuning: Tuning::new(&arch),
            arch,
        }
    }

    /// Whether a tile that reads each cache line twice is used only when forced. A Radeon's tiles
    /// gain too little from their width to pay for that.
    pub(crate) fn shuns_half_lines(&self) -> bool {
        self.arch.is_radeon && self.tuning.forced.tile.is_none()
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
            let route = tuning.matmul.min_dequant_gemm_m < 1 << 20;
            let found = (arch.has_matrix_cores, route);
            assert_eq!(found, (has_matrix_cores, dequantizes), "{name}");
        }
    }
}
