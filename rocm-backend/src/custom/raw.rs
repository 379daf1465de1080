//! Pointers and handles for other HIP libraries. Each call makes the GPU this thread's current one.

use crate::fusion::Windows;
use crate::runtime::Blas;
use crate::{Buffer, Device, Error, Result};
use std::ffi::c_void;

impl Device {
    /// Puts on the stream all that concerns the buffer, for work that the window cannot see.
    pub(super) fn settle_buffer(&self, windows: &mut Windows, buffer: &Buffer) -> Result<()> {
        let handle = buffer.handle();
        if !handle.is_on(self.gpu) {
            return Err(Error::invalid(super::NAME, "a tensor is on another GPU"));
        }
        windows.flush_users_of(handle, self.gpu)?;
        self.report_failure_of(buffer)?;
        handle.mark_filled();
        Ok(())
    }

    /// From now on no op on the buffer waits in a window: the caller may use the pointer at any time.
    pub fn device_pointer(&self, buffer: &Buffer) -> Result<*mut c_void> {
        let mut windows = self.gpu.windows.lock();
        self.settle_buffer(&mut windows, buffer)?;
        buffer.handle().mark_exposed();
        self.gpu.make_current()?;
        Ok(buffer.handle().address()?.0 as *mut _)
    }

    pub fn raw_stream(&self) -> Result<*mut c_void> {
        self.flush()?;
        self.gpu.make_current()?;
        Ok(self.gpu.stream.as_raw())
    }

    pub fn raw_blas(&self) -> Result<*mut c_void> {
        self.raw_stream()?;
        let (gpu, mut lent) = (self.gpu, self.gpu.lent_blas.lock());
        Ok(match &*lent {
            Some(blas) => blas.as_raw(),
            None => lent
                .insert(Blas::new(gpu.hip, &gpu.stream, &gpu.info).map_err(|no| no.error)?)
                .as_raw(),
        })
    }
}
