//! The GPUs that can be simulated.

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Family {
    Vega,
    Cdna2,
    Cdna3,
    Rdna2,
    Rdna3,
    Rdna4,
}

impl Family {
    pub fn is_gfx9(self) -> bool {
        self < Family::Rdna2
    }

    pub fn is_cdna(self) -> bool {
        matches!(self, Family::Cdna2 | Family::Cdna3)
    }

    /// Whether v0 holds all three work-item ids.
    pub fn packs_workitem_ids(self) -> bool {
        !matches!(self, Family::Vega | Family::Rdna2)
    }
}

pub struct Target {
    pub name: &'static str,
    pub family: Family,
    pub pci_id: u32,
    pub compute_units: u32,
}

const fn target(name: &'static str, family: Family, pci_id: u32, compute_units: u32) -> Target {
    Target {
        name,
        family,
        pci_id,
        compute_units,
    }
}

pub static TARGETS: [Target; 9] = [
    target("gfx906", Family::Vega, 0x66a1, 60),
    target("gfx90a", Family::Cdna2, 0x740f, 104),
    target("gfx942", Family::Cdna3, 0x74a1, 304),
    target("gfx1030", Family::Rdna2, 0x73bf, 80),
    target("gfx1032", Family::Rdna2, 0x73ff, 32),
    target("gfx1036", Family::Rdna2, 0x164e, 2),
    target("gfx1100", Family::Rdna3, 0x744c, 96),
    target("gfx1151", Family::Rdna3, 0x1586, 40),
    target("gfx1201", Family::Rdna4, 0x7550, 64),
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

    pub fn wave_size(&self) -> u32 {
        if self.family.is_gfx9() {
            64
        } else {
            32
        }
    }
}
