//! Pointers and handles for other HIP libraries. Each call makes the GPU this thread's current one.

use super::buffer::Buffer;
use super::ops::Device;
use crate::error::Result;
use crate::hip::Blas;
use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;

impl Device {
    /// From now on no op on the buffer waits on a tape: the caller may use the pointer at any time.
    pub fn device_pointer(&self, buffer: &Buffer) -> Result<*mut c_void> {
        buffer.slot().is_exposed.store(true, Relaxed);
        self.lend(&[buffer])?;
        Ok(buffer.slot().address().0 as *mut _)
    }

    pub fn raw_stream(&self) -> Result<*mut c_void> {
        self.flush()?;
        self.gpu.context.make_current()?;
        Ok(self.gpu.context.stream.as_raw())
    }

    pub fn raw_blas(&self) -> Result<*mut c_void> {
        self.raw_stream()?;
        let (context, mut lent) = (self.gpu.context, self.gpu.lent_blas.lock());
        let start = || Blas::new(context.hip, &context.stream, &context.info);
        Ok(match &*lent {
            Some(blas) => blas.as_raw(),
            None => lent.insert(start().map_err(|no| no.error)?).as_raw(),
        })
    }
}
