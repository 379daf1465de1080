use super::{dtype, RocmStorage};
use crate::backend::BackendDevice;
use crate::{CpuStorage, CpuStorageRef, DType, DeviceLocation, Result, Shape, WithDType};
use parking_lot::Mutex;
use rocm_backend::{Kind, MemoryUse, Random};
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
/// meet in an op. Each has its own random numbers, and hears only of its own ops' errors.
#[derive(Clone)]
pub struct RocmDevice(Arc<Shared>);

struct Shared {
    id: DeviceId,
    backend: rocm_backend::Device,
    generator: Mutex<Generator>,
}

struct Generator {
    seed: u64,
    draws: u64,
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

    /// Starts the ops that wait to be fused, and returns without waiting for them. Call it before
    /// the host turns to other work; readbacks and `synchronize` do it themselves.
    pub fn flush(&self) -> Result<()> {
        Ok(self.backend().flush()?)
    }

    /// What this process holds of the GPU's memory, once pending ops have started.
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

    /// For this project's tests and tools. Not a stable API.
    #[doc(hidden)]
    pub fn backend(&self) -> &rocm_backend::Device {
        &self.0.backend
    }

    pub(crate) fn storage_from_bytes(&self, dtype: DType, bytes: &[u8]) -> Result<RocmStorage> {
        Ok(RocmStorage::new(self.backend().upload(bytes)?, dtype, self))
    }

    fn upload(&self, data: CpuStorageRef) -> Result<RocmStorage> {
        let (dtype, bytes) = dtype::to_bytes(data);
        self.storage_from_bytes(dtype, &bytes)
    }

    fn random(
        &self,
        name: &'static str,
        op: Random,
        shape: &Shape,
        dtype: DType,
        parameters: [f64; 2],
    ) -> Result<RocmStorage> {
        let mut generator = self.0.generator.lock();
        let kind = Kind::Random {
            op,
            seed: generator.seed,
            draw: generator.draws,
            parameters,
        };
        let storage = self.produce(name, kind, [], dtype, shape.dims())?;
        generator.draws += 1;
        Ok(storage)
    }
}

impl std::fmt::Debug for RocmDevice {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "RocmDevice({:?})", self.id())
    }
}

impl BackendDevice for RocmDevice {
    type Storage = RocmStorage;

    fn new(ordinal: usize) -> Result<Self> {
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

    fn location(&self) -> DeviceLocation {
        DeviceLocation::Rocm {
            gpu_id: self.backend().ordinal(),
        }
    }

    fn same_device(&self, other: &Self) -> bool {
        self.id() == other.id()
    }

    fn zeros_impl(&self, shape: &Shape, dtype: DType) -> Result<RocmStorage> {
        self.produce("zeros", Kind::Fill(0), [], dtype, shape.dims())
    }

    unsafe fn alloc_uninit(&self, shape: &Shape, dtype: DType) -> Result<RocmStorage> {
        self.unwritten("alloc", dtype, shape.dims())
    }

    fn storage_from_slice<T: WithDType>(&self, data: &[T]) -> Result<RocmStorage> {
        self.upload(T::cpu_storage_ref(data))
    }

    fn storage_from_cpu_storage(&self, storage: &CpuStorage) -> Result<RocmStorage> {
        self.upload(dtype::borrow(storage))
    }

    fn storage_from_cpu_storage_owned(&self, storage: CpuStorage) -> Result<RocmStorage> {
        self.storage_from_cpu_storage(&storage)
    }

    fn rand_uniform(
        &self,
        shape: &Shape,
        dtype: DType,
        low: f64,
        high: f64,
    ) -> Result<RocmStorage> {
        if !(low.is_finite() && high.is_finite() && low <= high) {
            crate::bail!("rand_uniform needs finite bounds in order, but got {low} and {high}")
        }
        self.random("rand_uniform", Random::Uniform, shape, dtype, [low, high])
    }

    fn rand_normal(
        &self,
        shape: &Shape,
        dtype: DType,
        mean: f64,
        deviation: f64,
    ) -> Result<RocmStorage> {
        if !deviation.is_finite() {
            crate::bail!("rand_normal needs a finite standard deviation, but got {deviation}")
        }
        self.random(
            "rand_normal",
            Random::Normal,
            shape,
            dtype,
            [mean, deviation],
        )
    }

    fn set_seed(&self, seed: u64) -> Result<()> {
        *self.0.generator.lock() = Generator { seed, draws: 0 };
        Ok(())
    }

    fn get_current_seed(&self) -> Result<u64> {
        Ok(self.0.generator.lock().seed)
    }

    fn synchronize(&self) -> Result<()> {
        Ok(self.backend().synchronize()?)
    }
}
