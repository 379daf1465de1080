//! The ROCm methods of [`Device`]. Most exist in every build, so that callers need no `cfg`.

use crate::{Device, Result};

impl Device {
    /// Opens the AMD GPU that HIP numbers `ordinal`.
    ///
    /// The error says what is missing: the `rocm` feature, ROCm's libraries, or the GPU.
    pub fn new_rocm(ordinal: usize) -> Result<Self> {
        #[cfg(feature = "rocm")]
        {
            use crate::backend::BackendDevice;
            crate::RocmDevice::new(ordinal).map(Self::Rocm)
        }
        #[cfg(not(feature = "rocm"))]
        crate::bail!(
            "cannot open ROCm device {ordinal}: candle was built without its `rocm` feature"
        )
    }

    /// Opens the best AMD GPU: a discrete one before an integrated one, and then the one with the most
    /// memory. HIP's ordinal 0 is often a CPU's integrated GPU.
    ///
    /// ```
    /// use candle_core::Device;
    ///
    /// let device = Device::best_rocm().unwrap_or(Device::Cpu);
    /// assert_eq!(device.is_rocm(), candle_core::utils::rocm_is_available());
    /// ```
    pub fn best_rocm() -> Result<Self> {
        #[cfg(feature = "rocm")]
        return Self::new_rocm(rocm_backend::probe::best_ordinal()?);
        #[cfg(not(feature = "rocm"))]
        Self::new_rocm(0)
    }

    /// Opens an AMD GPU if [`rocm_is_available`](crate::utils::rocm_is_available), and gives the
    /// CPU otherwise.
    ///
    /// ```
    /// use candle_core::{Device, Tensor};
    ///
    /// let device = Device::rocm_if_available(0)?;
    /// let sum = Tensor::new(&[1f32, 2., 3.], &device)?.sum_all()?;
    /// assert_eq!(sum.to_scalar::<f32>()?, 6.);
    /// # Ok::<(), candle_core::Error>(())
    /// ```
    pub fn rocm_if_available(ordinal: usize) -> Result<Self> {
        if is_available() {
            Self::new_rocm(ordinal)
        } else {
            Ok(Self::Cpu)
        }
    }

    /// Whether this is an AMD GPU.
    pub fn is_rocm(&self) -> bool {
        match self {
            #[cfg(feature = "rocm")]
            Self::Rocm(_) => true,
            Self::Cpu | Self::Cuda(_) | Self::Metal(_) => false,
        }
    }

    /// The backend's own handle, or an error if this is not an AMD GPU.
    #[cfg(feature = "rocm")]
    pub fn as_rocm_device(&self) -> Result<&crate::RocmDevice> {
        match self {
            Self::Rocm(device) => Ok(device),
            other => crate::bail!("expected a rocm device, got {:?}", other.location()),
        }
    }
}

/// Whether this build has the `rocm` feature and this machine has a usable AMD GPU.
///
/// ROCm is loaded at run time, so unlike `cuda_is_available` this looks at the machine.
pub fn is_available() -> bool {
    #[cfg(feature = "rocm")]
    return crate::rocm_backend::is_available();
    #[cfg(not(feature = "rocm"))]
    false
}
