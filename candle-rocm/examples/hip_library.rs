//! A HIP call on a tensor's own memory, through its raw pointer and Candle's stream.

use anyhow::{ensure, Result};
use candle_core::{Device, Storage, Tensor};
use libloading::Library;
use std::ffi::{c_int, c_void};

type Memset = unsafe extern "C" fn(*mut u32, c_int, usize, *mut c_void) -> c_int;

pub fn main() -> Result<()> {
    let device = Device::best_rocm()?;
    let tensor = Tensor::new(&[1u32, 2, 3, 4], &device)?;
    let pointer = match &*tensor.storage_and_layout().0 {
        Storage::Rocm(storage) => storage.as_rocm_slice::<u32>()?.slice(2..)?.device_ptr()?,
        _ => unreachable!("the tensor is on ROCm"),
    };
    let stream = device.as_rocm_device()?.hip_stream()?;

    let before = (&tensor * 10.)?;
    // SAFETY: Candle has loaded the library already, so this only finds it. The pointer has two
    // elements after it, and the tensor outlives the work.
    let status = unsafe {
        let hip = Library::new("libamdhip64.so.7").or_else(|_| Library::new("libamdhip64.so.6"))?;
        let memset = *hip.get::<Memset>(b"hipMemsetD32Async")?;
        memset(pointer, 7, 2, stream)
    };
    ensure!(status == 0, "hipMemsetD32Async failed with {status}");
    let after = (&tensor * 10.)?;

    println!("{before}\n{after}");
    assert_eq!(before.to_vec1::<u32>()?, [10, 20, 30, 40]);
    assert_eq!(after.to_vec1::<u32>()?, [10, 20, 70, 70]);
    Ok(())
}
