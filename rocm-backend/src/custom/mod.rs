//! Callers' own kernels, and the raw handles that other libraries take.

mod modules;
mod parameters;
mod raw;
mod source;

pub use modules::{CustomKernel, CustomModules};
pub use source::KernelSource;

use crate::trace::traced;
use crate::{Buffer, Device, Error, LaunchConfig, Result};

const NAME: &str = "custom kernel";

pub enum Argument<'a> {
    Value(Vec<u8>),
    /// With an offset in bytes.
    Pointer(&'a Buffer, usize),
}

impl Argument<'_> {
    fn size(&self) -> usize {
        match self {
            Self::Value(bytes) => bytes.len(),
            Self::Pointer(..) => size_of::<u64>(),
        }
    }

    /// In whole words, because HIP reads an argument as its type.
    fn words(&self) -> Result<Vec<u64>> {
        let word = |bytes: &[u8]| {
            bytes
                .iter()
                .rfold(0, |word, &byte| word << 8 | u64::from(byte))
        };
        Ok(match self {
            Self::Value(bytes) => bytes.chunks(size_of::<u64>()).map(word).collect(),
            Self::Pointer(buffer, offset) => vec![buffer.handle().address()?.0 + *offset as u64],
        })
    }
}

impl Device {
    pub fn custom_kernel(
        &self,
        name: &str,
        module: &str,
        source: &KernelSource,
    ) -> Result<CustomKernel> {
        self.gpu.make_current()?;
        self.gpu
            .custom_modules
            .lock()
            .kernel(self.gpu, name, module, source)
    }

    /// Starts the kernel after all that this thread has submitted.
    ///
    /// # Safety
    /// The kernel is this GPU's, and with these arguments touches only memory that it may.
    pub unsafe fn launch_custom(
        &self,
        kernel: &CustomKernel,
        config: LaunchConfig,
        arguments: &[Argument],
    ) -> Result<()> {
        let failed = |reason: String| Error::invalid(NAME, format!("`{}`: {reason}", kernel.name));
        if let Some(parameters) = &kernel.parameters {
            parameters::check(parameters, arguments).map_err(failed)?;
        }
        let mut windows = self.gpu.windows.lock();
        windows.own().flush(self.gpu)?;
        for argument in arguments {
            if let Argument::Pointer(buffer, _) = argument {
                self.settle_buffer(&mut windows, buffer)?;
            }
        }
        let (x, y, z) = config.grid_dim;
        if [x, y, z].contains(&0) {
            return Ok(());
        }
        let mut queue = self.gpu.lock_queue()?;
        let mut values = arguments
            .iter()
            .map(Argument::words)
            .collect::<Result<Vec<_>>>()?;
        let mut pointers: Vec<_> = values
            .iter_mut()
            .map(|words| words.as_mut_ptr().cast())
            .collect();
        let launch = || {
            self.gpu
                .stream
                .launch(&kernel.function, config, &mut pointers)
        };
        traced(&mut queue.trace, NAME, || kernel.name.clone(), launch)
            .map_err(|error| failed(format!("{error}, with {config:?}")))?;
        self.submitter.counters.lock().launches += 1;
        Ok(())
    }
}
