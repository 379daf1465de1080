//! The sizes of each target's parts, and how many workgroups they hold.

use wait_counters::Generation;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Family {
    /// With CDNA1, whose vector unit is the same.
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

/// What every GPU of a target has in a compute unit (CU).
#[derive(Clone, Copy)]
pub struct Hardware {
    pub(crate) family: Family,
    pub(crate) generation: Generation,
    /// Vector registers a SIMD at the target's own wave size, and the unit they are given out in.
    registers: (u32, u32),
    most_waves: u32,
    lds_bytes: u32,
}

/// What differs between GPUs of one target.
#[derive(Clone, Copy)]
pub struct Chip {
    pub compute_units: u32,
    /// Of each die.
    pub l2_bytes: u64,
    pub dies: usize,
}

/// What one workgroup of a kernel holds.
#[derive(Clone, Copy)]
pub struct Resources {
    pub vector_registers: u32,
    pub lds_bytes: u32,
    pub waves: u32,
    pub wave_size: u32,
    /// On RDNA, whether its waves keep to one CU instead of spreading over a pair (a WGP).
    pub cu_mode: bool,
}

impl Hardware {
    /// Of a target such as `gfx1100`.
    pub fn of(target: &str) -> Self {
        let generation = Generation::of(target);
        let family = match (generation, target) {
            (Generation::Gfx9, "gfx90a") => Family::Cdna2,
            (Generation::Gfx9, "gfx942" | "gfx950") => Family::Cdna3,
            (Generation::Gfx9, _) => Family::Vega,
            (Generation::Gfx10, _) => Family::Rdna2,
            (Generation::Gfx11, _) => Family::Rdna3,
            (Generation::Gfx12, _) => Family::Rdna4,
        };
        let (registers, most_waves) = match (family, target) {
            (Family::Vega, _) => ((256, 4), 10),
            (Family::Cdna2 | Family::Cdna3, _) => ((512, 8), 8),
            (_, "gfx1100" | "gfx1101" | "gfx1151") | (Family::Rdna4, _) => ((1536, 24), 16),
            _ => ((1024, 16), 16),
        };
        Hardware {
            family,
            generation,
            registers,
            most_waves,
            lds_bytes: if target == "gfx950" { 160 } else { 64 } << 10,
        }
    }

    pub(crate) fn is_rdna(&self) -> bool {
        self.generation != Generation::Gfx9
    }

    /// Of a CU's vector cache. CDNA's documents call it L1; here it is always L0.
    pub(crate) fn l0_bytes(&self) -> u64 {
        match self.family {
            Family::Vega | Family::Cdna2 | Family::Rdna2 => 16 << 10,
            Family::Cdna3 | Family::Rdna3 | Family::Rdna4 => 32 << 10,
        }
    }

    pub(crate) fn l0_line_bytes(&self) -> u64 {
        match self.family {
            Family::Vega | Family::Cdna2 => 64,
            _ => 128,
        }
    }

    pub(crate) fn l2_line_bytes(&self) -> u64 {
        match self.family {
            Family::Vega => 64,
            Family::Rdna4 => 256,
            _ => 128,
        }
    }

    /// How many times RDNA issues each vector instruction of such a wave.
    pub(crate) fn passes(&self, resources: &Resources) -> u32 {
        match self.is_rdna() {
            true => resources.wave_size / 32,
            false => 1,
        }
    }

    /// The CUs of a unit, which is what a workgroup is placed on.
    pub(crate) fn cus_per_unit(&self, resources: &Resources) -> u32 {
        1 + u32::from(self.is_rdna() && !resources.cu_mode)
    }

    fn simds_per_unit(&self, resources: &Resources) -> u32 {
        self.cus_per_unit(resources) * if self.is_rdna() { 2 } else { 4 }
    }

    /// The workgroups that a unit holds at once.
    pub fn resident_workgroups(&self, resources: &Resources) -> u32 {
        const BARRIERS_PER_CU: u32 = 16;
        const LDS_GRANULE: u32 = 512;
        let cus = self.cus_per_unit(resources);
        let (registers, granule) = self.registers;
        let taken = resources.vector_registers.max(1) * self.passes(resources);
        let waves = (registers / taken.next_multiple_of(granule)).min(self.most_waves);
        let by_waves = waves * self.simds_per_unit(resources) / resources.waves.max(1);
        let lds = resources.lds_bytes.next_multiple_of(LDS_GRANULE);
        let by_lds = (cus * self.lds_bytes).checked_div(lds);
        let by_barriers = (resources.waves > 1).then_some(cus * BARRIERS_PER_CU);
        let others = by_lds.into_iter().chain(by_barriers);
        others.fold(by_waves, u32::min).max(1)
    }

    /// The waves of those workgroups on the fullest SIMD.
    pub fn occupancy(&self, resources: &Resources) -> u32 {
        let waves = self.resident_workgroups(resources) * resources.waves;
        waves.div_ceil(self.simds_per_unit(resources))
    }
}
