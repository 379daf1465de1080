//! HIP resources. Each belongs to a `Gpu`, and lasts as long as the process: none is ever
//! destroyed, because HIP may be gone by the time statics and thread-locals are dropped.

use super::exit;
use super::runtime::{call, Hip};
use super::sys::hip as sys;
use crate::error::Result;
use candle_kernels::hip::args::Address;
use std::ffi::{c_void, CStr};
use std::ptr::null_mut;

/// A pointer that HIP lets any thread use.
#[derive(Clone, Copy)]
pub(super) struct Handle<T>(pub *mut T);

// SAFETY: HIP's objects are thread-safe, and pinned memory is guarded by its users.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

/// The shape of a launch. The fields are those of cudarc's type of this name.
#[derive(Clone, Copy, Debug)]
pub struct LaunchConfig {
    /// Blocks along each axis. Blocks times threads must be below 2^32 along each.
    pub grid_dim: (u32, u32, u32),
    /// Threads along each axis of a block: 1024 at most in all.
    pub block_dim: (u32, u32, u32),
    /// The size of the kernel's `extern __shared__` array.
    pub shared_mem_bytes: u32,
}

#[derive(Clone, Copy)]
pub struct Stream {
    hip: &'static Hip,
    pub(super) handle: Handle<sys::ihipStream_t>,
}

impl Stream {
    /// The process waits for it as it ends.
    pub fn new(hip: &'static Hip) -> Result<Self> {
        let mut stream = null_mut();
        // SAFETY: `stream` outlives the call.
        unsafe {
            call!(
                hip,
                hipStreamCreateWithFlags(&mut stream, sys::hipStreamNonBlocking)
            )?
        };
        let stream = Self {
            hip,
            handle: Handle(stream),
        };
        // SAFETY: the stream is live. Nobody is left to hear of a failure.
        exit::wait_for(Box::new(move || unsafe {
            hip.api.hipStreamSynchronize(stream.as_raw().cast());
        }));
        Ok(stream)
    }

    pub fn as_raw(&self) -> *mut c_void {
        self.handle.0.cast()
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { call!(self.hip, hipStreamSynchronize(self.handle.0)) }
    }

    /// # Safety
    /// Both ranges are valid, and `from` stays unchanged until the stream has passed the copy.
    pub unsafe fn upload(&self, to: Address, from: *mut u8, bytes: usize) -> Result<()> {
        call!(
            self.hip,
            hipMemcpyHtoDAsync(to.0 as *mut _, from.cast(), bytes, self.handle.0)
        )
    }

    /// Waits for the copy.
    ///
    /// # Safety
    /// `from` starts as many bytes of device memory as `to` has.
    pub unsafe fn download(&self, to: &mut [u8], from: Address) -> Result<()> {
        let (pointer, from) = (to.as_mut_ptr().cast(), from.0 as *mut _);
        call!(
            self.hip,
            hipMemcpyDtoHAsync(pointer, from, to.len(), self.handle.0)
        )?;
        self.synchronize()
    }

    /// # Safety
    /// `arguments` point at values of the kernel's parameter types, with which it touches only
    /// memory that it may.
    #[inline]
    pub unsafe fn launch(
        &self,
        function: &Function,
        config: LaunchConfig,
        arguments: &mut [*mut c_void],
    ) -> Result<()> {
        let (function, stream, arguments) = (function.0 .0, self.handle.0, arguments.as_mut_ptr());
        let (grid, block, shared) = (config.grid_dim, config.block_dim, config.shared_mem_bytes);
        call!(
            self.hip,
            hipModuleLaunchKernel(
                function,
                grid.0,
                grid.1,
                grid.2,
                block.0,
                block.1,
                block.2,
                shared,
                stream,
                arguments,
                null_mut()
            )
        )
    }
}

pub struct Event {
    hip: &'static Hip,
    handle: Handle<sys::ihipEvent_t>,
}

impl Event {
    pub fn new(hip: &'static Hip) -> Result<Self> {
        Self::with_flags(hip, sys::hipEventDisableTiming)
    }

    /// A thread that waits for it sleeps, and does not spin.
    pub fn sleeping(hip: &'static Hip) -> Result<Self> {
        Self::with_flags(hip, sys::hipEventDisableTiming | sys::hipEventBlockingSync)
    }

    pub fn timed(hip: &'static Hip) -> Result<Self> {
        Self::with_flags(hip, 0)
    }

    fn with_flags(hip: &'static Hip, flags: u32) -> Result<Self> {
        let mut event = null_mut();
        // SAFETY: `event` outlives the call.
        unsafe { call!(hip, hipEventCreateWithFlags(&mut event, flags))? };
        Ok(Self {
            hip,
            handle: Handle(event),
        })
    }

    pub fn record(&self, stream: &Stream) -> Result<()> {
        // SAFETY: both are live.
        unsafe { call!(self.hip, hipEventRecord(self.handle.0, stream.handle.0)) }
    }

    /// For timed events that the GPU has passed.
    pub fn micros_until(&self, later: &Self) -> Result<f64> {
        let mut millis = 0.0;
        // SAFETY: both events are live, and `millis` outlives the call.
        unsafe {
            call!(
                self.hip,
                hipEventElapsedTime(&mut millis, self.handle.0, later.handle.0)
            )?
        };
        Ok(f64::from(millis) * 1e3)
    }

    /// Returns at once if the event was never recorded.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event is live.
        unsafe { call!(self.hip, hipEventSynchronize(self.handle.0)) }
    }
}

pub struct Module {
    hip: &'static Hip,
    handle: Handle<sys::ihipModule_t>,
}

#[derive(Clone, Copy)]
pub struct Function(Handle<sys::ihipModuleSymbol_t>);

impl Module {
    /// # Safety
    /// `code` is a whole code object: HIP is not told its length.
    pub unsafe fn load(hip: &'static Hip, code: &'static [u8]) -> Result<Self> {
        let mut module = null_mut();
        call!(hip, hipModuleLoadData(&mut module, code.as_ptr().cast()))?;
        Ok(Self {
            hip,
            handle: Handle(module),
        })
    }

    pub fn function(&self, name: &CStr) -> Result<Function> {
        let mut function = null_mut();
        // SAFETY: the module is live, and both pointers outlive the call.
        unsafe {
            call!(
                self.hip,
                hipModuleGetFunction(&mut function, self.handle.0, name.as_ptr())
            )?
        };
        Ok(Function(Handle(function)))
    }
}

/// Host memory that the GPU can reach.
pub struct PinnedMemory {
    host: Handle<u8>,
    pub on_device: Address,
}

impl PinnedMemory {
    pub fn new(hip: &Hip, bytes: usize) -> Result<Self> {
        let (mut host, mut device) = (null_mut(), null_mut());
        // SAFETY: the out-pointers outlive the calls, and `host` is what HIP just gave.
        unsafe {
            call!(
                hip,
                hipHostMalloc(&mut host, bytes, sys::hipHostMallocMapped)
            )?;
            call!(hip, hipHostGetDevicePointer(&mut device, host, 0))?;
        }
        Ok(Self {
            host: Handle(host.cast()),
            on_device: Address(device as u64),
        })
    }

    pub fn on_host(&self) -> *mut u8 {
        self.host.0
    }
}
