//! Launches of callers' own kernels.

use super::buffer::Buffer;
use super::ops::Device;
use crate::custom::{CustomKernel, KernelSource};
use crate::error::Result;
use crate::hip::LaunchConfig;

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
    fn words(&self) -> Vec<u64> {
        let word = |bytes: &[u8]| {
            bytes
                .iter()
                .rfold(0, |word, &byte| word << 8 | u64::from(byte))
        };
        match self {
            Self::Value(bytes) => bytes.chunks(size_of::<u64>()).map(word).collect(),
            Self::Pointer(buffer, offset) => vec![buffer.slot().address().0 + *offset as u64],
        }
    }
}

impl Device {
    pub fn custom_kernel(
        &self,
        name: &str,
        module: &str,
        source: &KernelSource,
    ) -> Result<CustomKernel> {
        let context = self.gpu.context;
        context.make_current()?;
        let mut modules = self.gpu.custom_modules.lock();
        modules.kernel((context.hip, &context.info.target), name, module, source)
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
        kernel.check_arguments(&Vec::from_iter(arguments.iter().map(Argument::size)))?;
        let buffers = arguments.iter().filter_map(|argument| match argument {
            Argument::Pointer(buffer, _) => Some(*buffer),
            Argument::Value(_) => None,
        });
        self.lend(&Vec::from_iter(buffers))?;
        let (x, y, z) = config.grid_dim;
        if [x, y, z].contains(&0) {
            return Ok(());
        }
        let mut values = Vec::from_iter(arguments.iter().map(Argument::words));
        let mut pointers = Vec::from_iter(values.iter_mut().map(|words| words.as_mut_ptr().cast()));
        let context = self.gpu.context;
        let launch = || {
            context
                .stream
                .launch(&kernel.function, config, &mut pointers)
        };
        context
            .traced(crate::custom::NAME, || kernel.name.clone(), launch)
            .map_err(|error| kernel.failure(format!("{error}, with {config:?}")))?;
        self.client.counters.lock().launches += 1;
        Ok(())
    }
}
