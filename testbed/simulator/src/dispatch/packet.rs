//! The start of the AQL packet that asks for a dispatch.

#[repr(C)]
pub struct DispatchPacket {
    _header: u32,
    pub(super) workgroup: [u16; 3],
    /// In work-items.
    pub(super) grid: [u32; 3],
    pub(super) scratch_bytes: u32,
    pub(super) lds_bytes: u32,
    pub kernel: u64,
    pub(super) kernarg: u64,
}
