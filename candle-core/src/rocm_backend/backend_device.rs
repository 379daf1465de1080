//! `BackendDevice`: making storage on a device.

use super::device::{Generator, RocmDevice};
use super::dtype;
use super::storage::RocmStorage;
use crate::backend::BackendDevice;
use crate::{CpuStorage, CpuStorageRef, DType, DeviceLocation, Result, Shape, WithDType};
use rocm_backend::{Kind, Random, Scalar};

impl RocmDevice {
    pub(crate) fn storage_from_bytes(&self, dtype: DType, bytes: &[u8]) -> Result<RocmStorage> {
        Ok(RocmStorage::new(self.backend().upload(bytes)?, dtype, self))
    }

    fn upload(&self, data: CpuStorageRef) -> Result<RocmStorage> {
        let (dtype, bytes) = dtype::to_bytes(data);
        // Fusion sees no uploaded value, and must know when weights are replaced by zero.
        if dtype == DType::F32 && *bytes == 0f32.to_le_bytes() {
            return self.produce("zeros", &Kind::Fill(Scalar::default()), &[], dtype, &[]);
        }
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
        let mut generator = self.generator()?;
        let kind = Kind::Random {
            op,
            seed: generator.seed.into(),
            draw: generator.draws.into(),
            parameters: parameters.map(Scalar::from),
        };
        let storage = self.produce(name, &kind, &[], dtype, shape.dims())?;
        generator.draws += 1;
        Ok(storage)
    }
}

impl BackendDevice for RocmDevice {
    type Storage = RocmStorage;

    fn new(ordinal: usize) -> Result<Self> {
        Self::open(ordinal)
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
        let zeros = self.produce(
            "zeros",
            &Kind::Fill(Scalar::default()),
            &[],
            dtype,
            shape.dims(),
        );
        zeros.inspect(|zeros| self.backend().note_made(&zeros.buffer))
    }

    unsafe fn alloc_uninit(&self, shape: &Shape, dtype: DType) -> Result<RocmStorage> {
        let storage = self.unwritten("alloc", dtype, shape.dims());
        storage.inspect(|storage| self.backend().note_made(&storage.buffer))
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
        *self.generator()? = Generator { seed, draws: 0 };
        Ok(())
    }

    fn get_current_seed(&self) -> Result<u64> {
        Ok(self.generator()?.seed)
    }

    fn synchronize(&self) -> Result<()> {
        Ok(self.backend().synchronize()?)
    }
}
