//! Where lowering's launches go: HIP's stream, rocBLAS and MIOpen.

use super::context::Context;
use super::generated::GeneratedKernels;
use super::modules::Modules;
use super::on_demand::OnDemand;
use crate::error::{notice_once, Error, Result};
use crate::hip::{Blas, ConvProblem, Function, Gemm, LaunchConfig, Miopen};
use crate::lower::{Grid, Stream};
use crate::memory::{Block, Packing, Staging};
use arrayvec::ArrayVec;
use candle_kernels::hip::args::Address;
use candle_kernels::hip::Instance;
use std::ffi::c_void;

pub struct GpuStream {
    pub context: &'static Context,
    pub modules: Modules,
    pub generated: GeneratedKernels,
    /// Those of the shortcut that is being lowered, with their names.
    pub ready: ArrayVec<(Function, &'static str), 2>,
    pub staging: Staging,
    blas: OnDemand<Blas>,
    miopen: OnDemand<Miopen>,
    scratch: Vec<Block>,
    /// What the trace calls the launches of the step that is being lowered.
    pub op_name: &'static str,
    /// Whether that step has asked for the next fault cell.
    pub has_taken_cell: bool,
    /// Since the executor last took them.
    pub launches: u64,
    pub blas_calls: u64,
    pub miopen_calls: u64,
}

impl GpuStream {
    pub fn new(context: &'static Context) -> Result<Self> {
        Ok(Self {
            context,
            modules: Modules::new(context.hip, &context.info.target),
            generated: GeneratedKernels::default(),
            ready: ArrayVec::new(),
            staging: Staging::new(context.hip)?,
            blas: OnDemand::new("matmul uses our own kernels, not rocBLAS"),
            miopen: OnDemand::new("convolutions use our own kernels, not MIOpen"),
            scratch: Vec::new(),
            op_name: "",
            has_taken_cell: false,
            launches: 0,
            blas_calls: 0,
            miopen_calls: 0,
        })
    }

    /// # Safety
    /// `arguments` point at the function's parameters.
    #[inline]
    unsafe fn start(
        &mut self,
        (function, name): (Function, impl FnOnce() -> String),
        grid: Grid,
        arguments: &mut [*mut c_void],
    ) -> Result<()> {
        let config = LaunchConfig {
            grid_dim: (grid.blocks, 1, 1),
            block_dim: (grid.block_size, 1, 1),
            shared_mem_bytes: grid.shared_bytes,
        };
        let launch = || self.context.stream.launch(&function, config, arguments);
        self.context.traced(self.op_name, name, launch)?;
        self.launches += 1;
        Ok(())
    }
}

impl Stream for GpuStream {
    unsafe fn launch(&mut self, kernel: Instance, grid: Grid, args: *const c_void) -> Result<()> {
        let function = self.modules.function(kernel)?;
        // The table generated each kernel with exactly these two parameters.
        let mut arguments = [
            args.cast_mut(),
            (&raw const grid.first_block).cast_mut().cast(),
        ];
        self.start((function, || kernel.name()), grid, &mut arguments)
    }

    unsafe fn launch_generated(
        &mut self,
        kernel: usize,
        grid: Grid,
        args: &[*const c_void],
    ) -> Result<()> {
        let ((function, name), first) = (self.ready[kernel], (&raw const grid.first_block).cast());
        let arguments = [first].into_iter().chain(args.iter().copied());
        let mut arguments = ArrayVec::<_, 8>::from_iter(arguments.map(<*const c_void>::cast_mut));
        self.start((function, || name.into()), grid, &mut arguments)
    }

    fn has_blas(&mut self) -> bool {
        let Context {
            hip, stream, info, ..
        } = self.context;
        (self.blas).request(self.context, || Blas::new(hip, stream, info))
    }

    unsafe fn gemm(&mut self, gemm: &Gemm) -> Result<bool> {
        let Some(blas) = self.blas.started() else {
            return Ok(false);
        };
        match (self.context).traced(self.op_name, || "rocBLAS".into(), || blas.gemm(gemm)) {
            Err(error) if Blas::declined(&error) => {
                notice_once!("our own kernels do the products that rocBLAS fails: {error}");
                Ok(false)
            }
            outcome => outcome.map(|()| {
                self.blas_calls += 1;
                true
            }),
        }
    }

    fn has_miopen(&mut self) -> bool {
        // MIOpen calls rocBLAS, which would abort on a GPU that it does not serve.
        if !self.has_blas() {
            notice_once!("convolutions use our own kernels, not MIOpen: it needs rocBLAS");
            return false;
        }
        let Context { hip, stream, .. } = self.context;
        (self.miopen).request(self.context, || Miopen::new(hip, stream))
    }

    unsafe fn convolve(&mut self, problem: &ConvProblem, [x, w, y]: [Address; 3]) -> Result<bool> {
        let declined = |error: Error| {
            let reason = error.into_reason();
            notice_once!("our own kernels do the convolutions that MIOpen fails: {reason}");
            Ok(false)
        };
        let solution = match self.miopen.started().map(|it| it.solution(problem)) {
            Some(Ok(Some(solution))) => solution,
            Some(Err(error)) => return declined(error),
            _ => return Ok(false),
        };
        let addresses = match self.push_scratch(solution.workspace_bytes) {
            Err(Error::OutOfMemory { .. }) => return Ok(false),
            workspace => [x, w, y, workspace?],
        };
        let Some(miopen) = self.miopen.started() else {
            return Ok(false);
        };
        let convolve = || miopen.convolve(problem, solution, addresses);
        match (self.context).traced(self.op_name, || "MIOpen".into(), convolve) {
            Err(error) if Miopen::declined(&error) => declined(error),
            outcome => outcome.map(|()| {
                self.miopen_calls += 1;
                true
            }),
        }
    }

    fn push_scratch(&mut self, bytes: usize) -> Result<Address> {
        if bytes == 0 {
            return Ok(Address(0));
        }
        let block = self.context.memory.allocate(bytes, Packing::Loose)?;
        self.scratch.push(block);
        Ok(block.address)
    }

    fn scratch_depth(&self) -> usize {
        self.scratch.len()
    }

    fn truncate_scratch(&mut self, depth: usize) {
        while let Some(block) = (self.scratch.len() > depth)
            .then(|| self.scratch.pop())
            .flatten()
        {
            self.context.memory.free(block);
        }
    }

    fn fault_cell(&mut self) -> Address {
        self.has_taken_cell = true;
        self.context.faults.next_cell()
    }
}
