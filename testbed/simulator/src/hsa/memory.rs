//! Memory pools, allocation and pinning.

use super::agent::Agent;
use super::{
    answer, visit, Status, Visitor, INVALID_ALLOCATION, INVALID_ARGUMENT, OUT_OF_RESOURCES, SUCCESS,
};
use crate::allocations;
use crate::config::CONFIG;
use crate::machine::LDS_BYTES;
use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering};

const KERNARG: u8 = 1;
const FINE_GRAINED: u8 = 2;
const COARSE_GRAINED: u8 = 4;
const LDS: u8 = 0;
const HOST_BYTES: u64 = 64 << 30;

/// An agent's handle, above a byte of the flags defined here.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Pool(u64);

impl Pool {
    fn agent(self) -> Agent {
        Agent(self.0 >> 8)
    }

    fn flags(self) -> u8 {
        self.0 as u8
    }
}

#[no_mangle]
unsafe extern "C" fn hsa_amd_agent_iterate_memory_pools(
    agent: Agent,
    visitor: Visitor,
    data: *mut c_void,
) -> Status {
    let pools = match agent.gpu() {
        None => [FINE_GRAINED, FINE_GRAINED | KERNARG, COARSE_GRAINED],
        Some(_) => [COARSE_GRAINED, FINE_GRAINED, LDS],
    };
    visit(pools, |flags| {
        visitor(agent.0 << 8 | u64::from(flags), data)
    })
}

#[no_mangle]
unsafe extern "C" fn hsa_amd_memory_pool_get_info(
    pool: Pool,
    attribute: u32,
    out: *mut c_void,
) -> Status {
    const SEGMENT: u32 = 0;
    const GLOBAL_FLAGS: u32 = 1;
    const SIZE: u32 = 2;
    const ALLOCATION_GRANULE: u32 = 6;
    const GLOBAL_SEGMENT: u32 = 0;
    const GROUP_SEGMENT: u32 = 3;
    match attribute {
        SEGMENT if pool.flags() == LDS => answer(out, GROUP_SEGMENT),
        SEGMENT => answer(out, GLOBAL_SEGMENT),
        GLOBAL_FLAGS => answer(out, u32::from(pool.flags())),
        SIZE if pool.flags() == LDS => answer(out, LDS_BYTES),
        SIZE if pool.agent().gpu().is_some() => answer(out, CONFIG.vram_bytes),
        SIZE => answer(out, HOST_BYTES),
        ALLOCATION_GRANULE => answer(out, 4096usize),
        _ => INVALID_ARGUMENT,
    }
}

/// No agent reaches another GPU's memory, so HIP copies between GPUs through the host.
#[no_mangle]
unsafe extern "C" fn hsa_amd_agent_memory_pool_get_info(
    agent: Agent,
    pool: Pool,
    attribute: u32,
    out: *mut c_void,
) -> Status {
    const ACCESS: u32 = 0;
    const LINK_HOPS: u32 = 1;
    const NEVER: u32 = 0;
    const BY_DEFAULT: u32 = 1;
    const ON_REQUEST: u32 = 2;
    match attribute {
        ACCESS if pool.agent() == agent => answer(out, BY_DEFAULT),
        ACCESS if pool.agent().gpu().is_some() => answer(out, NEVER),
        ACCESS => answer(out, ON_REQUEST),
        LINK_HOPS => answer(out, 0u32),
        _ => INVALID_ARGUMENT,
    }
}

#[no_mangle]
unsafe extern "C" fn hsa_amd_memory_pool_allocate(
    pool: Pool,
    size: u64,
    _flags: u32,
    out: *mut c_void,
) -> Status {
    static COUNT: AtomicU64 = AtomicU64::new(1);
    let gpu = pool.agent().gpu();
    if gpu.is_some() && CONFIG.fail_allocation == Some(COUNT.fetch_add(1, Ordering::Relaxed)) {
        return OUT_OF_RESOURCES;
    }
    allocations::allocate(size, gpu).map_or(OUT_OF_RESOURCES, |start| answer(out, start))
}

#[no_mangle]
extern "C" fn hsa_amd_memory_pool_free(start: u64) -> Status {
    if allocations::free(start) {
        SUCCESS
    } else {
        INVALID_ALLOCATION
    }
}

#[no_mangle]
unsafe extern "C" fn hsa_amd_memory_lock_to_pool(
    start: u64,
    size: u64,
    _agents: *const Agent,
    _agent_count: i32,
    _pool: Pool,
    _flags: u32,
    out: *mut c_void,
) -> Status {
    allocations::pin(start, size);
    answer(out, start)
}

#[no_mangle]
extern "C" fn hsa_amd_memory_unlock(start: u64) -> Status {
    allocations::unpin(start);
    SUCCESS
}

#[repr(C)]
struct PointerInfo {
    size_of_self: u32,
    is_allocation: u32,
    agent_address: u64,
    host_address: u64,
    size: u64,
    user_data: u64,
    owner: Agent,
    pool_flags: u32,
}

#[no_mangle]
extern "C" fn hsa_amd_pointer_info(address: u64, info: &mut PointerInfo) -> Status {
    let allocation = allocations::owner(address);
    info.is_allocation = allocation.is_some().into();
    if let Some(allocation) = allocation {
        info.agent_address = allocation.start;
        info.host_address = allocation.start;
        info.size = allocation.size();
        info.owner = Agent::of(allocation.gpu);
        info.pool_flags = COARSE_GRAINED.into();
    }
    SUCCESS
}
