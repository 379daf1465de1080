//! The CPU and the GPUs, as HIP enumerates them.

use super::{
    answer, answer_text, visit, Status, Visitor, INVALID_ARGUMENT, SUCCESS, TICKS_PER_SECOND,
};
use crate::config::CONFIG;
use crate::target::Target;
use crate::{allocations, topology};
use std::ffi::c_void;

/// 1 is the CPU, and the GPUs follow. An ISA has its GPU's handle.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Agent(pub u64);

impl Agent {
    pub fn of(gpu: Option<usize>) -> Self {
        Agent(gpu.map_or(1, |index| index as u64 + 2))
    }

    pub fn gpu(self) -> Option<usize> {
        (self.0 as usize).checked_sub(2)
    }

    pub fn target(self) -> &'static Target {
        CONFIG.gpus[self.gpu().unwrap_or(0)]
    }
}

#[no_mangle]
unsafe extern "C" fn hsa_iterate_agents(visitor: Visitor, data: *mut c_void) -> Status {
    visit(1..=1 + CONFIG.gpus.len() as u64, |agent| {
        visitor(agent, data)
    })
}

#[no_mangle]
unsafe extern "C" fn hsa_agent_iterate_isas(
    agent: Agent,
    visitor: Visitor,
    data: *mut c_void,
) -> Status {
    visitor(agent.0, data)
}

#[no_mangle]
unsafe extern "C" fn hsa_isa_get_info_alt(isa: Agent, attribute: u32, out: *mut c_void) -> Status {
    const NAME_LENGTH: u32 = 0;
    const NAME: u32 = 1;
    let name = isa.target().isa_name();
    match attribute {
        NAME_LENGTH => answer(out, name.len() as u32),
        NAME => {
            out.copy_from(name.as_ptr().cast(), name.len());
            SUCCESS
        }
        _ => INVALID_ARGUMENT,
    }
}

#[no_mangle]
unsafe extern "C" fn hsa_agent_get_info(agent: Agent, attribute: u32, out: *mut c_void) -> Status {
    use attribute::*;
    let target = agent.target();
    let gpu = agent.gpu();
    match attribute {
        NAME => answer_text(out, target.name),
        PRODUCT_NAME => answer_text(out, &format!("Simulated {}", target.name)),
        UUID => answer_text(out, &format!("GPU-{:016x}", agent.0)),
        DEVICE_TYPE => answer(out, u32::from(gpu.is_some())),
        PROFILE | PCI_DOMAIN | ASIC_REVISION => answer(out, 0u32),
        WAVEFRONT_SIZE => answer(out, target.wave_size()),
        WORKGROUP_MAX_DIM => answer(out, [1024u16; 3]),
        WORKGROUP_MAX_SIZE => answer(out, 1024u32),
        QUEUE_MAX_SIZE => answer(out, 1u32 << 17),
        CACHE_SIZE => answer(out, [32u32 << 10, 6 << 20, 0, 0]),
        EXTENSIONS => answer(out, [0u8; 128]),
        VERSION_MAJOR | VERSION_MINOR => answer(out, 1u16),
        CHIP_ID => answer(out, target.pci_id),
        CACHELINE_SIZE => answer(out, 64u32),
        COMPUTE_UNITS | COOPERATIVE_COMPUTE_UNITS => answer(out, target.compute_units),
        CLOCK_MHZ | MEMORY_MHZ => answer(out, 2000u32),
        DRIVER_NODE_ID => answer(out, agent.0 as u32 - 1),
        PCI_ADDRESS => answer(out, gpu.map_or(0, topology::pci_address)),
        MEMORY_WIDTH => answer(out, 384u32),
        MAX_WAVES_PER_CU => answer(out, 32u32),
        SIMDS_PER_CU => answer(out, target.wave_size() / 16),
        HDP_FLUSH => answer(out, [0u64; 2]),
        COOPERATIVE_QUEUES | SVM_DIRECT_HOST_ACCESS => answer(out, false),
        MEMORY_AVAILABLE => answer(out, allocations::vram_free(gpu.unwrap_or(0))),
        TIMESTAMP_FREQUENCY => answer(out, TICKS_PER_SECOND),
        SDMA_ENGINES => answer(out, 2u32),
        CHIPLETS => answer(out, 1u32),
        SCRATCH_LIMIT_MAX | SCRATCH_LIMIT => answer(out, 1u64 << 30),
        MEMORY_PROPERTIES => {
            const IS_APU: u64 = 1 << 1;
            let integrated = gpu.is_some_and(|gpu| CONFIG.integrated == Some(gpu as u64));
            answer(out, if integrated { IS_APU } else { 0 })
        }
        _ => INVALID_ARGUMENT,
    }
}

mod attribute {
    pub const NAME: u32 = 0;
    pub const PROFILE: u32 = 4;
    pub const WAVEFRONT_SIZE: u32 = 6;
    pub const WORKGROUP_MAX_DIM: u32 = 7;
    pub const WORKGROUP_MAX_SIZE: u32 = 8;
    pub const QUEUE_MAX_SIZE: u32 = 14;
    pub const DEVICE_TYPE: u32 = 17;
    pub const CACHE_SIZE: u32 = 18;
    pub const EXTENSIONS: u32 = 20;
    pub const VERSION_MAJOR: u32 = 21;
    pub const VERSION_MINOR: u32 = 22;
    pub const CHIP_ID: u32 = 0xa000;
    pub const CACHELINE_SIZE: u32 = 0xa001;
    pub const COMPUTE_UNITS: u32 = 0xa002;
    pub const CLOCK_MHZ: u32 = 0xa003;
    pub const DRIVER_NODE_ID: u32 = 0xa004;
    pub const PCI_ADDRESS: u32 = 0xa006;
    pub const MEMORY_WIDTH: u32 = 0xa007;
    pub const MEMORY_MHZ: u32 = 0xa008;
    pub const PRODUCT_NAME: u32 = 0xa009;
    pub const MAX_WAVES_PER_CU: u32 = 0xa00a;
    pub const SIMDS_PER_CU: u32 = 0xa00b;
    pub const HDP_FLUSH: u32 = 0xa00e;
    pub const PCI_DOMAIN: u32 = 0xa00f;
    pub const COOPERATIVE_QUEUES: u32 = 0xa010;
    pub const UUID: u32 = 0xa011;
    pub const ASIC_REVISION: u32 = 0xa012;
    pub const SVM_DIRECT_HOST_ACCESS: u32 = 0xa013;
    pub const COOPERATIVE_COMPUTE_UNITS: u32 = 0xa014;
    pub const MEMORY_AVAILABLE: u32 = 0xa015;
    pub const TIMESTAMP_FREQUENCY: u32 = 0xa016;
    pub const SDMA_ENGINES: u32 = 0xa10a;
    pub const CHIPLETS: u32 = 0xa111;
    pub const MEMORY_PROPERTIES: u32 = 0xa114;
    pub const SCRATCH_LIMIT_MAX: u32 = 0xa116;
    pub const SCRATCH_LIMIT: u32 = 0xa117;
}
