//! Our HIP kernels: their table, their arguments, their sources and the embedded code objects.
//!
//! This is the interface to `rocm-backend`, which is released with it. It is not a stable API.

pub use kernel_table::{args, cache, flags, table};
pub use kernel_table::{DType, DTypes, Family, FamilyInfo, Instance, Operation, OperationSet};

/// One `.hip` file.
pub struct Module {
    pub name: &'static str,
    /// Self-contained: the headers and kernel instances are in it.
    pub source: &'static str,
    /// A code object for each target that the build compiled for.
    pub code: &'static [(&'static str, &'static [u8])],
}

impl Module {
    /// The target's own code, or else that of the generic target for its family.
    pub fn code_for(&self, target: &str) -> Option<&'static [u8]> {
        let generic = match target.strip_prefix("gfx").unwrap_or_default() {
            "942" | "950" => "gfx9-4-generic",
            "1030" | "1031" | "1032" | "1033" | "1034" | "1035" | "1036" => "gfx10-3-generic",
            "1100" | "1101" | "1102" | "1103" | "1150" | "1151" | "1152" | "1153" => {
                "gfx11-generic"
            }
            "1200" | "1201" => "gfx12-generic",
            _ => target,
        };
        let built_for = |wanted| self.code.iter().find(|(name, _)| *name == wanted);
        Some(built_for(target).or_else(|| built_for(generic))?.1)
    }
}

/// In the order of [`table::MODULES`].
pub static MODULES: &[Module] = include!(concat!(env!("OUT_DIR"), "/hip_modules.rs"));

/// The texts of [`table::LIBRARIES`], one of which each generated kernel starts with.
pub mod libraries {
    pub static ROWS: &str = include_str!(concat!(env!("OUT_DIR"), "/rows.h"));
    pub static ACTIVATIONS: &str = include_str!(concat!(env!("OUT_DIR"), "/activations.h"));
    pub static LINEARS: &str = include_str!(concat!(env!("OUT_DIR"), "/linears.h"));
}
