//! The device, and the methods that only it has.

use crate::Result;
use parking_lot::{Mutex, MutexGuard};
use rocm_backend::{Compilation, Counters, MemoryUse};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::Arc;

/// The CUDA backend's.
const DEFAULT_SEED: u64 = 299792458;

/// Tells apart the results of separate calls to `Device::new_rocm`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DeviceId(usize);

/// An AMD GPU.
///
/// Devices with the same ordinal share one stream and one memory cache, and their tensors may
/// meet in an op. Each has its own random numbers, counters and switch for fusion.
#[derive(Clone)]
pub struct RocmDevice(Arc<Shared>);

struct Shared {
    id: DeviceId,
    backend: rocm_backend::Device,
    generator: Mutex<Generator>,
}

pub(super) struct Generator {
    pub seed: u64,
    pub draws: u64,
}

impl RocmDevice {
    /// What `same_device` compares.
    pub fn id(&self) -> DeviceId {
        self.0.id
    }

    /// The product's name, as HIP gives it.
    pub fn name(&self) -> &str {
        &self.backend().info().name
    }

    /// The compiler's name for the GPU, such as `gfx1100`.
    pub fn arch(&self) -> &str {
        &self.backend().info().target
    }

    /// The lanes of a wave: 32 or 64. It is `warpSize` in a custom kernel's HIP source.
    pub fn wave_size(&self) -> usize {
        self.backend().info().wave_size
    }

    /// Starts the calling thread's ops that wait to be fused, and returns without waiting for them.
    /// Call it before the thread turns to other work; readbacks and `synchronize` do it themselves.
    pub fn flush(&self) -> Result<()> {
        Ok(self.backend().flush()?)
    }

    /// What this process holds of the GPU's memory. It starts no op, but counts what the calling
    /// thread's pending ops will take and free.
    ///
    /// ```
    /// use candle_core::{DType, Device, Tensor};
    ///
    /// let device = Device::new_rocm(0)?;
    /// let gpu = device.as_rocm_device()?;
    /// let tensor = Tensor::zeros(1 << 20, DType::U8, &device)?;
    /// assert_eq!(gpu.memory_use().live, 1 << 20);
    /// drop(tensor);
    /// gpu.release_cached_memory()?;
    /// assert_eq!(gpu.memory_use().reserved, 0);
    /// # Ok::<(), candle_core::Error>(())
    /// ```
    pub fn memory_use(&self) -> MemoryUse {
        self.backend().memory_use()
    }

    /// Starts [`MemoryUse::peak`] again, from what is reserved now.
    pub fn reset_peak_memory(&self) {
        self.backend().reset_peak_memory()
    }

    /// Gives back to the driver the memory that no tensor uses, for other libraries or processes.
    pub fn release_cached_memory(&self) -> Result<()> {
        Ok(self.backend().release_cached_memory()?)
    }

    /// Makes each later tensor on this GPU one `hipMalloc` of its exact size, so that memory
    /// checkers see its bounds. This is slow. `CANDLE_ROCM_ALLOCATOR=exact` starts with it on.
    pub fn set_exact_allocation(&self, exact: bool) {
        self.backend().set_exact_allocation(exact)
    }

    /// Whether this device's ops may wait to be fused. If not, each is launched by the call that
    /// makes it, and fails there. `CANDLE_ROCM_FUSION=off` starts with it off.
    pub fn set_fusion(&self, fuses: bool) {
        self.backend().set_fusion(fuses)
    }

    /// When this device's generated kernels are compiled. That changes no result.
    /// `CANDLE_ROCM_JIT` gives the first value.
    pub fn set_compilation(&self, when: Compilation) {
        self.backend().set_compilation(when)
    }

    /// Compiles the generated kernels that this GPU's ops have asked for so far, and waits for
    /// that. A benchmark calls it after warming up, and a server before it takes requests.
    pub fn wait_for_kernels(&self) {
        self.backend().wait_for_kernels()
    }

    /// The work that all threads have given this device. It starts the calling thread's pending
    /// ops, so that those are counted.
    ///
    /// ```
    /// use candle_core::{Device, Tensor};
    ///
    /// let device = Device::new_rocm(0)?;
    /// let gpu = device.as_rocm_device()?;
    /// gpu.set_fusion(true);
    /// let _result = Tensor::new(&[1f32, 2.], &device)?.sqr()?.exp()?;
    /// let counters = gpu.counters();
    /// assert_eq!((counters.ops, counters.launches), (2, 1));
    /// # Ok::<(), candle_core::Error>(())
    /// ```
    pub fn counters(&self) -> Counters {
        self.backend().counters()
    }

    pub(super) fn open(ordinal: usize) -> Result<Self> {
        static NEXT_ID: AtomicUsize = AtomicUsize::new(1);
        Ok(Self(Arc::new(Shared {
            backend: rocm_backend::Device::open(ordinal)?,
            id: DeviceId(NEXT_ID.fetch_add(1, Ordering::Relaxed)),
            generator: Mutex::new(Generator {
                seed: DEFAULT_SEED,
                draws: 0,
            }),
        })))
    }

    /// For `candle-rocm tune`. It is not a stable API.
    #[doc(hidden)]
    #[inline]
    pub fn backend(&self) -> &rocm_backend::Device {
        &self.0.backend
    }

    pub(super) fn generator(&self) -> Result<MutexGuard<'_, Generator>> {
        self.backend().check_process()?;
        Ok(self.0.generator.lock())
    }
}

impl std::fmt::Debug for RocmDevice {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "RocmDevice({:?})", self.id())
    }
}
