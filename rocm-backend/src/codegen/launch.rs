//! The generated kernels that stand for some steps of a plan, and their launches.

use super::kernel::{Kernel, Source};
use crate::arch::Target;
use crate::error::Result;
use crate::ir::{Bindings, Storage, Symbol};
use crate::lower::{Group, Launcher, LinearLaunch, Memory, Step};
use arrayvec::ArrayVec;
use candle_kernels::hip::args::{Address, BLOCK};

/// At least one is there.
pub struct Kernels<B: Storage> {
    /// It runs first. If there are linear layers, it converts their activations.
    pub first: Option<Kernel<B>>,
    /// It stands for the launches of the linear layers.
    pub linears: Option<Kernel<B>>,
}

/// With all of their arguments but the addresses.
#[derive(Debug)]
pub struct BoundKernels {
    first: Option<BoundKernel>,
    linears: Option<BoundKernel>,
    launches: Vec<LinearLaunch>,
}

#[derive(Debug)]
struct BoundKernel {
    words: Vec<u64>,
    /// For each of the first words: a buffer's number, and an offset in bytes.
    addresses: Vec<(u32, u64)>,
    blocks: usize,
    shared_bytes: usize,
}

impl<B: Storage<Size = Symbol>> Kernels<B> {
    fn all(&self) -> impl Iterator<Item = &Kernel<B>> {
        self.first.iter().chain(&self.linears)
    }

    /// In the order by which the stream knows them.
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.all().map(|kernel| &kernel.source)
    }

    /// Those that the generated text reads or writes.
    pub fn buffers(&self) -> impl Iterator<Item = B> + '_ {
        let addresses = self.all().flat_map(|kernel| &kernel.arguments.addresses);
        addresses.map(|&(buffer, _)| buffer)
    }

    /// `linears` is the step of linear layers among those that they stand for.
    pub fn bind(
        &self,
        bindings: &Bindings,
        number_of: impl Fn(B) -> u32,
        linears: Option<&Step<Memory>>,
        target: &Target,
    ) -> BoundKernels {
        let place =
            |&(buffer, offset): &(B, _)| (number_of(buffer), bindings.value_of(offset) as u64);
        let bind = |kernel: &Kernel<B>| BoundKernel {
            words: kernel.arguments.words(bindings),
            addresses: kernel.arguments.addresses.iter().map(place).collect(),
            blocks: bindings.value_of(kernel.blocks),
            shared_bytes: bindings.value_of(kernel.shared_bytes),
        };
        let launches = match linears.map(|step| (&step.ops, &step.group)) {
            Some((ops, Group::Linears(outputs))) => match self.linears {
                Some(_) => LinearLaunch::side_by_side(ops, outputs, target),
                None => LinearLaunch::all(ops, outputs, target),
            },
            _ => Vec::new(),
        };
        BoundKernels {
            first: self.first.as_ref().map(bind),
            linears: self.linears.as_ref().map(bind),
            launches,
        }
    }
}

impl BoundKernels {
    /// The ops of `linears` have their addresses.
    pub fn lower(
        &mut self,
        launcher: &mut Launcher,
        linears: Option<&Step<Memory>>,
        address_of: impl Fn(u32) -> Address,
    ) -> Result<()> {
        for kernel in self.first.iter_mut().chain(&mut self.linears) {
            for (word, &(buffer, offset)) in kernel.words.iter_mut().zip(&kernel.addresses) {
                *word = address_of(buffer).0 + offset;
            }
        }
        launcher.scoped(|launcher| {
            if let Some(step) = linears {
                launcher.ready_linears(&mut self.launches, &step.ops, self.first.is_none())?;
            }
            let launches = &self.launches[..];
            if let Some(first) = &self.first {
                first.launch(
                    launcher,
                    0,
                    first.blocks,
                    launches.get(..1).unwrap_or_default(),
                )?;
            }
            let blocks = launches.iter().map(|launch| launch.args.blocks as usize);
            match &self.linears {
                Some(kernel) => kernel.launch(
                    launcher,
                    self.first.is_some().into(),
                    blocks.sum(),
                    launches,
                ),
                None => launcher.launch_linears(launches),
            }
        })
    }
}

impl BoundKernel {
    fn launch(
        &self,
        launcher: &mut Launcher,
        number: usize,
        blocks: usize,
        linears: &[LinearLaunch],
    ) -> Result<()> {
        let linears = linears
            .iter()
            .map(|launch| std::ptr::from_ref(&launch.args).cast());
        let args =
            ArrayVec::<_, 8>::from_iter([self.words.as_ptr().cast()].into_iter().chain(linears));
        launcher.for_each_grid(
            [blocks, BLOCK as usize, self.shared_bytes],
            |stream, grid| {
                // SAFETY: the text declares these parameters, and touches only the views of its ops,
                // which the verifier found inside their buffers.
                unsafe { stream.launch_generated(number, grid, &args) }
            },
        )
    }
}
