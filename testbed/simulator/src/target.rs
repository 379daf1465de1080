//! The GPUs that can be simulated.

use kernel_cost::Chip;
pub use kernel_cost::Family;

pub struct Target {
    pub name: &'static str,
    pub family: Family,
    pub pci_id: u32,
    pub compute_units: u32,
    l2_kib: u64,
}

const fn target(
    name: &'static str,
    family: Family,
    pci_id: u32,
    compute_units: u32,
    l2_kib: u64,
) -> Target {
    Target {
        name,
        family,
        pci_id,
        compute_units,
        l2_kib,
    }
}

pub static TARGETS: [Target; 9] = [
    target("gfx906", Family::Vega, 0x66a1, 60, 4096),
    target("gfx90a", Family::Cdna2, 0x740f, 104, 8192),
    target("gfx942", Family::Cdna3, 0x74a1, 304, 32768),
    target("gfx1030", Family::Rdna2, 0x73bf, 80, 4096),
    target("gfx1032", Family::Rdna2, 0x73ff, 32, 2048),
    target("gfx1036", Family::Rdna2, 0x164e, 2, 256),
    target("gfx1100", Family::Rdna3, 0x744c, 96, 6144),
    target("gfx1151", Family::Rdna3, 0x1586, 40, 2048),
    target("gfx1201", Family::Rdna4, 0x7550, 64, 8192),
];

impl Target {
    pub fn isa_name(&self) -> String {
        let features = if self.family.is_gfx9() {
            ":sramecc+:xnack-"
        } else {
            ""
        };
        format!("amdgcn-amd-amdhsa--{}{features}", self.name)
    }

    pub fn chip(&self) -> Chip {
        let dies = if self.family == Family::Cdna3 { 8 } else { 1 };
        Chip {
            compute_units: self.compute_units,
            l2_bytes: (self.l2_kib << 10) / dies as u64,
            dies,
        }
    }

    pub fn wave_size(&self) -> u32 {
        if self.family.is_gfx9() {
            64
        } else {
            32
        }
    }
}
