//! Turns a checked op into launches: a file for each op family picks the kernel and the grid.

mod attention;
mod chain;
mod conv;
mod copy;
mod dequantize;
mod epilogue;
mod few_rows;
mod indexing;
pub mod joint;
mod linear;
mod map;
mod matmul;
mod normalize;
mod panel;
mod prefill;
mod random;
mod reduce;
mod resample;
mod rope;
mod small_chains;
mod sort;
mod stored_product;
#[cfg(test)]
mod tests;
mod tiled_gemm;
mod together;
mod vector;

pub use chain::suits_chain;
pub use epilogue::{EpilogueInput, ProductOutput};
pub use small_chains::SmallChains;
pub use stored_product::{Input, StoredProduct};
pub use together::Together;

use crate::gpu::{Counters, Gpu, Queue};
use crate::memory::Packing;
use crate::runtime::LaunchConfig;
use crate::trace::traced;
use crate::{AttentionInputs, Buffer, DType, Error, Kind, Op, Operation, Result, View};
use candle_kernels::hip::args::{Address, BLOCK};
use candle_kernels::hip::{Family, Instance};
use std::borrow::Cow;
use std::marker::PhantomData;

/// Work beyond these is cut into parts. Tests lower them, to reach that code with small tensors.
pub struct Limits {
    /// Elements, and the largest offset, in a launch that indexes with 32 bits.
    pub piece: usize,
    /// HIP fails a launch of 2^32 threads.
    pub threads: usize,
    /// A convolution's patches, or a slab of dequantized weights.
    pub scratch_bytes: usize,
    /// Rows and columns in a rocBLAS call. Taller products overflow its grid on gfx1201.
    pub gemm_side: usize,
    /// What one matrix of a rocBLAS call's result may span. hipBLASLt drops stores past 2 GiB.
    pub gemm_bytes: usize,
    pub gemm_batch: usize,
    pub use_blas: bool,
}

impl Limits {
    pub const DEFAULT: Self = Self {
        piece: 1 << 30,
        threads: 1 << 30,
        scratch_bytes: 128 << 20,
        gemm_side: 1 << 18,
        gemm_bytes: (1 << 31) - 1,
        gemm_batch: 1 << 15,
        use_blas: true,
    };
}

pub struct Launcher<'a> {
    pub gpu: &'static Gpu,
    pub queue: &'a mut Queue,
    pub counters: &'a mut Counters,
    pub fault: Address,
    pub limits: &'a Limits,
    pub op_name: &'static str,
}

/// A kernel that takes the arguments `A`.
struct Kernel<A>(Instance, PhantomData<fn(A)>);

impl Launcher<'_> {
    pub fn run(&mut self, op: &Op) -> Result<()> {
        let out = &op.output;
        if let Some(product) =
            StoredProduct::of(op, &self.gpu.info).filter(StoredProduct::pays_alone)
        {
            let input = Input(product.input, None);
            return self.multiply_stored(input, &[ProductOutput::plain(product, out)]);
        }
        match (op.kind, &op.inputs[..]) {
            // Ids that point into an empty destination are still reported.
            (Kind::Index { op, dim }, [src, ids]) if !op.picks() => {
                self.scatter(op, dim, src, ids, out)
            }
            _ if out.count() == 0 => Ok(()),
            (Kind::Index { op, dim }, [src, ids]) => self.gather(op, dim, src, ids, out),
            (Kind::Dequantize(format), [blocks, ids @ ..]) => {
                self.dequantize(format, blocks, 0, ids.first(), out)
            }
            (Kind::Attend(attention, has), _) => {
                self.attend(attention, AttentionInputs::of(op, has)?, out)
            }
            // Sums of nothing.
            (_, inputs) if inputs.iter().any(|input| input.count() == 0) => self.fill(0, out),
            (Kind::Copy, [src]) => self.copy(src, out),
            (Kind::Fill(bits), []) => self.fill(bits, out),
            (Kind::Cast, [src]) => self.cast(src, out),
            (Kind::Unary(op, scalars), [src]) => self.unary(op, scalars, src, out),
            (Kind::Binary(op), [lhs, rhs]) => self.binary(op, lhs, rhs, out),
            (Kind::Compare(op), [lhs, rhs]) => self.compare(op, lhs, rhs, out),
            (Kind::Chain(chain), inputs) => self.chain(chain, inputs, out),
            (Kind::Select, [condition, yes, no]) => self.select(condition, yes, no, out),
            (Kind::Reduce(op), [src]) => self.reduce(op, src, out),
            (Kind::Normalize { op, epsilon }, [src, weights @ ..]) => {
                self.normalize(op, epsilon, src, weights, out)
            }
            (Kind::Rope(op), [src, cos, sin]) => self.rope(op, [src, cos, sin], None, out),
            (Kind::NormedRope(op, epsilon), [src, cos, sin, gain]) => {
                self.rope(op, [src, cos, sin], Some((gain, epsilon)), out)
            }
            (Kind::ArgSort { descending }, [src]) => self.arg_sort(descending, src, out),
            (Kind::Matmul, [lhs, rhs]) => self.callers_matmul(lhs, rhs, out),
            (Kind::Linear(format), [src, weights, routing @ ..]) => {
                self.linear(format, src, weights, routing, out)
            }
            (Kind::Convolve(conv), [src, weights]) => self.convolve(&conv, src, weights, out),
            (Kind::Resample(op), [src]) => self.resample(op, src, out),
            (
                Kind::Random {
                    op,
                    seed,
                    draw,
                    parameters,
                },
                [],
            ) => self.random(op, seed, draw, parameters, out),
            _ => Err(Error::invalid(self.op_name, "wrong number of operands")),
        }
    }

    fn kernel<O: Operation, A>(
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
    fn launch<A>(&mut self, kernel: &Kernel<A>, threads: usize, args: &A) -> Result<()> {
        self.launch_blocks(
            kernel,
            threads.div_ceil(BLOCK as usize),
            BLOCK as usize,
            args,
        )
    }

    fn launch_blocks<A>(
        &mut self,
        kernel: &Kernel<A>,
        blocks: usize,
        block_size: usize,
        args: &A,
    ) -> Result<()> {
        self.launch_sharing(kernel, blocks, block_size, 0, args)
    }

    /// A grid too large for one launch takes several, each told the number of its first block.
    fn launch_sharing<A>(
        &mut self,
        kernel: &Kernel<A>,
        blocks: usize,
        block_size: usize,
        shared_bytes: usize,
        args: &A,
    ) -> Result<()> {
        let Queue { kernels, trace, .. } = self.queue;
        let (function, stream) = (kernels.function(kernel.0)?, &self.gpu.stream);
        let most = self.limits.threads / block_size;
        for first in (0..blocks).step_by(most) {
            let config = LaunchConfig {
                grid_dim: (most.min(blocks - first) as u32, 1, 1),
                block_dim: (block_size as u32, 1, 1),
                shared_mem_bytes: shared_bytes as u32,
            };
            let first = first as u64;
            let mut arguments = [
                (&raw const *args).cast_mut().cast(),
                (&raw const first).cast_mut().cast(),
            ];
            // SAFETY: the table generated the kernel with exactly these two parameters, and the
            // launchers derive `args` from views that `Op::check` found inside their buffers.
            let launch = || unsafe { stream.launch(function, config, &mut arguments) };
            traced(trace, self.op_name, || kernel.0.name(), launch)?;
            self.counters.launches += 1;
        }
        Ok(())
    }

    /// Temporary memory. It may be dropped as soon as the launches that use it are on the stream.
    fn scratch(&self, dtype: DType, dims: &[usize]) -> View {
        let bytes = dims
            .iter()
            .fold(dtype.size(), |bytes, &size| bytes.saturating_mul(size));
        View::contiguous(
            &Buffer::new(self.gpu, bytes, Packing::Loose),
            dtype,
            0,
            dims,
        )
    }

    /// `view` itself if it is `usable`, and otherwise a contiguous, aligned copy.
    fn copy_unless<'v>(&mut self, usable: bool, view: &'v View) -> Result<Cow<'v, View>> {
        if usable {
            return Ok(Cow::Borrowed(view));
        }
        let copy = self.scratch(view.dtype, &view.dims);
        self.copy(view, &copy)?;
        Ok(Cow::Owned(copy))
    }

    fn contiguous<'v>(&mut self, view: &'v View) -> Result<Cow<'v, View>> {
        self.copy_unless(view.is_contiguous(), view)
    }

    /// About how many threads it takes to fill the GPU.
    fn capacity(&self) -> usize {
        self.gpu.info.compute_units * 2048
    }
}

/// The first `N` sizes or strides, as kernels take them.
fn wide<const N: usize>(values: &[usize]) -> [u64; N] {
    std::array::from_fn(|index| values[index] as u64)
}

/// The starts and sizes of equal parts of `size`, each a multiple of `unit` and about `most` at most.
fn parts(size: usize, most: usize, unit: usize) -> impl Iterator<Item = (usize, usize)> {
    let part = size.div_ceil(size.div_ceil(most)).next_multiple_of(unit);
    (0..size)
        .step_by(part)
        .map(move |start| (start, part.min(size - start)))
}
