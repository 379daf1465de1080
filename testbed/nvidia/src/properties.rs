//! `hipDeviceProp_t`, as laid out since HIP 6.0.

use crate::context::{check, with_driver};
use crate::cuda::Status;
use std::ffi::c_int;
use std::mem::{offset_of, size_of};

/// The fields that are not named read as zero.
#[repr(C)]
pub struct DeviceProperties {
    pub name: [u8; 256],
    _identifiers: [u32; 8],
    pub total_global_mem: usize,
    _block_resources: [u32; 3],
    pub warp_size: c_int,
    _limits: [u32; 19],
    pub multi_processor_count: c_int,
    _timeout: u32,
    pub integrated: c_int,
    _capabilities: [u32; 190],
    pub gcn_arch_name: [u8; 256],
    _amd_capabilities: [u32; 14],
}

const _: () = {
    assert!(offset_of!(DeviceProperties, total_global_mem) == 288);
    assert!(offset_of!(DeviceProperties, warp_size) == 308);
    assert!(offset_of!(DeviceProperties, multi_processor_count) == 388);
    assert!(offset_of!(DeviceProperties, integrated) == 396);
    assert!(offset_of!(DeviceProperties, gcn_arch_name) == 1160);
    assert!(size_of::<DeviceProperties>() == 1472);
};

// CUdevice_attribute
const WARP_SIZE: c_int = 10;
const MULTIPROCESSOR_COUNT: c_int = 16;
const INTEGRATED: c_int = 18;
const CAPABILITY_MAJOR: c_int = 75;
const CAPABILITY_MINOR: c_int = 76;

#[no_mangle]
pub unsafe extern "C" fn hipGetDevicePropertiesR0600(
    out: *mut DeviceProperties,
    ordinal: c_int,
) -> Status {
    with_driver(|cuda| {
        let mut device = 0;
        check((cuda.cuDeviceGet)(&mut device, ordinal))?;
        let attribute = |which| {
            let mut value = 0;
            check((cuda.cuDeviceGetAttribute)(&mut value, which, device)).map(|()| value)
        };
        out.write_bytes(0, 1);
        let out = &mut *out;
        check((cuda.cuDeviceGetName)(
            out.name.as_mut_ptr().cast(),
            255,
            device,
        ))?;
        check((cuda.cuDeviceTotalMem_v2)(
            &mut out.total_global_mem,
            device,
        ))?;
        out.warp_size = attribute(WARP_SIZE)?;
        out.multi_processor_count = attribute(MULTIPROCESSOR_COUNT)?;
        out.integrated = attribute(INTEGRATED)?;
        let (major, minor) = (attribute(CAPABILITY_MAJOR)?, attribute(CAPABILITY_MINOR)?);
        let arch = format!("sm_{major}{minor}");
        out.gcn_arch_name[..arch.len()].copy_from_slice(arch.as_bytes());
        Ok(())
    })
}
