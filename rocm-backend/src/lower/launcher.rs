//! What the lowering of every op uses: addresses, launches and scratch memory.

use crate::arch::Target;
use crate::error::{Error, Result};
use crate::hip::{ConvProblem, Gemm};
use crate::ir::{self, DType, Operation, Storage};
use candle_kernels::hip::args::{Address, BLOCK};
use candle_kernels::hip::{Family, Instance};
use std::borrow::Cow;
use std::ffi::c_void;
use std::marker::PhantomData;

/// A buffer as a launch sees it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Memory {
    /// Which of its stretch's buffers it is.
    pub id: u32,
    /// For quantized weights: see [`weight_gain`](super::weight_gain).
    pub gain: f32,
    pub bytes: usize,
    pub address: Address,
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            id: 0,
            gain: 1.,
            bytes: 0,
            address: Address(0),
        }
    }
}

impl Storage for Memory {
    type Size = usize;

    fn bytes(self) -> usize {
        self.bytes
    }
}

pub type View = ir::View<Memory>;
pub type Op = ir::Op<Memory>;

impl View {
    /// Of the first element.
    #[inline]
    pub(super) fn address(&self) -> Address {
        Address(self.buffer.address.0 + (self.offset * self.dtype.size()) as u64)
    }
}

/// Null for an operand that an op does not have.
pub fn address_of(view: Option<&View>) -> Address {
    view.map_or(Address(0), View::address)
}

/// The shape of one launch. A kernel numbers its blocks from `first_block`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grid {
    pub first_block: u64,
    pub blocks: u32,
    pub block_size: u32,
    pub shared_bytes: u32,
}

/// Where launches go, in order.
pub trait Stream {
    /// # Safety
    /// `args` points at the kernel's argument struct, with which it touches only memory that it may.
    unsafe fn launch(&mut self, kernel: Instance, grid: Grid, args: *const c_void) -> Result<()>;

    /// The same for the generated kernel with this number, of those that the step was given.
    ///
    /// # Safety
    /// `args` point at its parameters that follow the first block, as above.
    unsafe fn launch_generated(
        &mut self,
        kernel: usize,
        grid: Grid,
        args: &[*const c_void],
    ) -> Result<()>;

    fn has_blas(&mut self) -> bool;

    /// False if rocBLAS declines, so that our own kernel must do the work.
    ///
    /// # Safety
    /// The operands describe device memory that the matmul may read and write.
    unsafe fn gemm(&mut self, gemm: &Gemm) -> Result<bool>;

    fn has_miopen(&mut self) -> bool;

    /// The same for MIOpen, which takes its workspace as scratch memory.
    ///
    /// # Safety
    /// The addresses are of the problem's input, weights and output.
    unsafe fn convolve(&mut self, problem: &ConvProblem, addresses: [Address; 3]) -> Result<bool>;

    /// Memory that lasts until the step has been lowered. Scratch is a stack.
    fn push_scratch(&mut self, bytes: usize) -> Result<Address>;

    fn scratch_depth(&self) -> usize;

    /// Frees all but the first `depth` pieces. Launches that are on the stream may still use them.
    fn truncate_scratch(&mut self, depth: usize);

    /// Where this step's kernels report a bad id.
    fn fault_cell(&mut self) -> Address;
}

pub struct Launcher<'a> {
    pub stream: &'a mut dyn Stream,
    pub target: &'a Target,
    pub op_name: &'static str,
}

/// A kernel that takes the arguments `A`.
pub struct Kernel<A>(Instance, PhantomData<fn(A)>);

impl Launcher<'_> {
    #[inline]
    pub fn kernel<O: Operation, A>(
        &self,
        family: Family<O, A>,
        op: O,
        dtype: DType,
    ) -> Result<Kernel<A>> {
        match family.instance(op, dtype) {
            Some(instance) => Ok(Kernel(instance, PhantomData)),
            None => Err(Error::UnsupportedDType {
                op: self.op_name,
                dtype: dtype.name(),
            }),
        }
    }

    /// Launches enough blocks for `threads` threads in all.
    pub fn launch<A>(&mut self, kernel: &Kernel<A>, threads: usize, args: &A) -> Result<()> {
        let block_size = BLOCK as usize;
        self.launch_blocks(kernel, threads.div_ceil(block_size), block_size, args)
    }

    pub fn launch_blocks<A>(
        &mut self,
        kernel: &Kernel<A>,
        blocks: usize,
        block_size: usize,
        args: &A,
    ) -> Result<()> {
        self.launch_sharing(kernel, blocks, block_size, 0, args)
    }

    pub fn launch_sharing<A>(
        &mut self,
        kernel: &Kernel<A>,
        blocks: usize,
        block_size: usize,
        shared_bytes: usize,
        args: &A,
    ) -> Result<()> {
        self.for_each_grid([blocks, block_size, shared_bytes], |stream, grid| {
            // SAFETY: the table generated the kernel with this argument type, and lowering derives
            // `args` from views that the verifier found inside their buffers.
            unsafe { stream.launch(kernel.0, grid, std::ptr::from_ref(args).cast()) }
        })
    }

    /// A grid too large for one launch takes several.
    #[inline]
    pub fn for_each_grid(
        &mut self,
        [blocks, block_size, shared_bytes]: [usize; 3],
        mut launch: impl FnMut(&mut dyn Stream, Grid) -> Result<()>,
    ) -> Result<()> {
        let (max_blocks, mut first) = (self.target.arch.limits.threads / block_size, 0);
        while first < blocks {
            let grid = Grid {
                first_block: first as u64,
                blocks: max_blocks.min(blocks - first) as u32,
                block_size: block_size as u32,
                shared_bytes: shared_bytes as u32,
            };
            launch(self.stream, grid)?;
            first += grid.blocks as usize;
        }
        Ok(())
    }

    /// Temporary memory, until the step or the enclosing [`scoped`](Self::scoped) ends.
    pub fn scratch(&mut self, dtype: DType, dims: &[usize]) -> Result<View> {
        let bytes = (dims.iter()).fold(dtype.size(), |bytes, &size| bytes.saturating_mul(size));
        let memory = Memory {
            bytes,
            address: self.stream.push_scratch(bytes)?,
            ..Memory::default()
        };
        Ok(View::contiguous(memory, dtype, 0, dims))
    }

    pub fn scratch_if(
        &mut self,
        needed: bool,
        dtype: DType,
        dims: &[usize],
    ) -> Result<Option<View>> {
        needed.then(|| self.scratch(dtype, dims)).transpose()
    }

    /// For the body of a loop, so that each round reuses the scratch memory of the last.
    pub fn scoped(&mut self, body: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let depth = self.stream.scratch_depth();
        let outcome = body(self);
        self.stream.truncate_scratch(depth);
        outcome
    }

    /// `view` itself if it is `usable`, and otherwise a contiguous, aligned copy.
    #[inline]
    pub fn copy_unless<'v>(&mut self, usable: bool, view: &'v View) -> Result<Cow<'v, View>> {
        if usable {
            return Ok(Cow::Borrowed(view));
        }
        let copy = self.scratch(view.dtype, &view.dims)?;
        self.copy(view, &copy)?;
        Ok(Cow::Owned(copy))
    }

    pub fn contiguous<'v>(&mut self, view: &'v View) -> Result<Cow<'v, View>> {
        self.copy_unless(view.is_contiguous(), view)
    }

    /// The same for a kernel that loads whole vectors.
    pub fn aligned<'v>(&mut self, view: &'v View) -> Result<Cow<'v, View>> {
        let starts_a_vector = view.offset.is_multiple_of(view.dtype.vector_size());
        self.copy_unless(view.is_contiguous() && starts_a_vector, view)
    }
}

/// The first `N` sizes or strides, as kernels take them.
pub fn wide<const N: usize>(values: &[usize]) -> [u64; N] {
    std::array::from_fn(|index| values[index] as u64)
}

/// The starts and sizes of equal parts of `size`, each a multiple of `unit` and about `max` at most.
pub fn parts(size: usize, max: usize, unit: usize) -> impl Iterator<Item = (usize, usize)> {
    let part = size.div_ceil(size.div_ceil(max)).next_multiple_of(unit);
    (0..size)
        .step_by(part)
        .map(move |start| (start, part.min(size - start)))
}
