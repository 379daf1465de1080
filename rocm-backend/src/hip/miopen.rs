//! Convolutions through MIOpen, in its immediate mode, which times nothing.

use super::handles::{Handle, Stream};
use super::runtime::{string_at, Hip, Refusal};
use super::sys::miopen as sys;
use super::{exit, hipblaslt};
use crate::error::{Error, Result};
use candle_kernels::hip::args::Address;
use candle_kernels::hip::DType;
use rustc_hash::FxHashMap;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::OnceLock;

/// Of those that MIOpen rates best, the first whose workspace fits is taken.
const SOLUTIONS: usize = 8;
const MAX_REMEMBERED: usize = 4096;

/// A convolution of contiguous NCHW operands. Pairs are (rows, columns).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConvProblem {
    pub dtype: DType,
    /// Of the input, the weights and the output.
    pub dims: [[i32; 4]; 3],
    pub padding: [i32; 2],
    pub stride: [i32; 2],
    pub dilation: [i32; 2],
    pub groups: i32,
    /// What a transposed one adds to its output. `None` for a plain one.
    pub output_padding: Option<[i32; 2]>,
    pub max_workspace_bytes: usize,
}

#[derive(Clone, Copy)]
pub struct Solution {
    id: u64,
    pub workspace_bytes: usize,
}

/// A MIOpen handle, bound to one stream.
pub struct Miopen {
    api: &'static sys::Api,
    handle: Handle<sys::miopenHandle>,
    /// `None` for a problem that it cannot do.
    solutions: FxHashMap<ConvProblem, Option<Solution>>,
}

/// Calls a MIOpen function, and turns its status into a `Result` that names it.
macro_rules! call {
    ($api:expr, $function:ident($($argument:expr),*)) => {
        check($api, stringify!($function), $api.$function($($argument),*))
    };
}

fn api(hip: &Hip) -> Result<&'static sys::Api> {
    static API: OnceLock<Result<sys::Api>> = OnceLock::new();
    let load = || hip.load_companion("MIOpen", ["libMIOpen.so.1"; 2], sys::Api::from_library);
    API.get_or_init(load).as_ref().map_err(Error::clone)
}

impl Miopen {
    pub fn check_loads(hip: &Hip) -> Result<()> {
        api(hip).map(drop)
    }

    /// For the current device, which rocBLAS must be known to serve: MIOpen calls it unchecked.
    pub fn new(hip: &Hip, stream: &Stream) -> std::result::Result<Self, Refusal> {
        let (api, _call) = (api(hip)?, exit::delay()?);
        // AMD's builds start hipBLASLt on every GPU.
        hipblaslt::check_room(hip)?;
        let mut handle = null_mut();
        // SAFETY: `handle` outlives the call, and the stream lasts as long as the process.
        unsafe {
            call!(
                api,
                miopenCreateWithStream(&mut handle, stream.handle.0.cast())
            )?
        };
        exit::go_first();
        Ok(Self {
            api,
            handle: Handle(handle),
            solutions: FxHashMap::default(),
        })
    }

    /// Whether the error is MIOpen's own, so that our kernels may still do the work.
    pub fn declined(error: &Error) -> bool {
        matches!(error, Error::Call { call, .. } if call.starts_with("miopen"))
    }

    /// Only the first request for a problem can fail. Later ones then give `None`.
    pub fn solution(&mut self, problem: &ConvProblem) -> Result<Option<Solution>> {
        if let Some(&known) = self.solutions.get(problem) {
            return Ok(known);
        }
        if self.solutions.len() >= MAX_REMEMBERED {
            self.solutions.clear();
        }
        let found = self.find(problem);
        (self.solutions).insert(*problem, found.as_ref().ok().copied());
        found.map(Some)
    }

    fn find(&self, problem: &ConvProblem) -> Result<Solution> {
        let Descriptors {
            tensors: [src, weights, dst],
            conv,
            ..
        } = &Descriptors::new(self.api, problem)?;
        // SAFETY: zero is a valid value of each field, and it is told the room that it has.
        let (found, count) = unsafe {
            let mut found: [sys::miopenConvSolution_t; SOLUTIONS] = std::mem::zeroed();
            let mut count = 0;
            call!(
                self.api,
                miopenConvolutionForwardGetSolution(
                    self.handle.0,
                    *weights,
                    *src,
                    *conv,
                    *dst,
                    SOLUTIONS,
                    &mut count,
                    found.as_mut_ptr()
                )
            )?;
            (found, count)
        };
        // Its GEMM and col2im would round each tap's sum to a half.
        let rounds_twice = |it: &&sys::miopenConvSolution_t| {
            it.algorithm == sys::miopenConvolutionAlgoGEMM
                && problem.output_padding.is_some()
                && problem.dtype != DType::F32
        };
        let sound = found.iter().take(count).filter(|it| !rounds_twice(it));
        let mut offered = sound.map(|it| Solution {
            id: it.solution_id,
            workspace_bytes: it.workspace_size,
        });
        let most = problem.max_workspace_bytes;
        (offered.find(|it| it.workspace_bytes <= most)).ok_or_else(|| Error::Library {
            library: "MIOpen",
            reason: format!(
                "it offers no accurate kernel with a workspace of at most {most} bytes"
            ),
        })
    }

    /// Its first call for a problem compiles kernels. If it fails, the problem is not tried again.
    ///
    /// # Safety
    /// The addresses are of device memory of the problem's sizes, and of the solution's workspace.
    pub unsafe fn convolve(
        &mut self,
        problem: &ConvProblem,
        solution: Solution,
        addresses: [Address; 4],
    ) -> Result<()> {
        let [x, w, y, workspace] = addresses.map(|address| address.0 as *mut c_void);
        let Descriptors {
            tensors: [src, weights, dst],
            conv,
            ..
        } = &Descriptors::new(self.api, problem)?;
        let outcome = call!(
            self.api,
            miopenConvolutionForwardImmediate(
                self.handle.0,
                *weights,
                w,
                *src,
                x,
                *conv,
                *dst,
                y,
                workspace,
                solution.workspace_bytes,
                solution.id
            )
        );
        (self.solutions).insert(*problem, outcome.is_ok().then_some(solution));
        outcome
    }
}

struct Descriptors {
    api: &'static sys::Api,
    tensors: [sys::miopenTensorDescriptor_t; 3],
    conv: sys::miopenConvolutionDescriptor_t,
    /// It covers the calls that take these too.
    _call: exit::Call,
}

impl Descriptors {
    fn new(api: &'static sys::Api, problem: &ConvProblem) -> Result<Self> {
        let mut all = Self {
            api,
            tensors: [null_mut(); 3],
            conv: null_mut(),
            _call: exit::delay()?,
        };
        let dtype = match problem.dtype {
            DType::F16 => sys::miopenHalf,
            DType::BF16 => sys::miopenBFloat16,
            _ => sys::miopenFloat,
        };
        let ConvProblem {
            padding,
            stride,
            dilation,
            ..
        } = *problem;
        let mode =
            (problem.output_padding).map_or(sys::miopenConvolution, |_| sys::miopenTranspose);
        // SAFETY: each descriptor is made before it is set.
        unsafe {
            for (tensor, [n, c, h, w]) in all.tensors.iter_mut().zip(problem.dims) {
                call!(api, miopenCreateTensorDescriptor(tensor))?;
                call!(api, miopenSet4dTensorDescriptor(*tensor, dtype, n, c, h, w))?;
            }
            call!(api, miopenCreateConvolutionDescriptor(&mut all.conv))?;
            call!(
                api,
                miopenInitConvolutionDescriptor(
                    all.conv,
                    mode,
                    padding[0],
                    padding[1],
                    stride[0],
                    stride[1],
                    dilation[0],
                    dilation[1]
                )
            )?;
            call!(
                api,
                miopenSetConvolutionGroupCount(all.conv, problem.groups)
            )?;
            if let Some([rows, columns]) = problem.output_padding {
                call!(
                    api,
                    miopenSetTransposeConvOutputPadding(all.conv, rows, columns)
                )?;
            }
            // Otherwise it may add partial sums in any order, so that results vary by run.
            let repeatable = sys::MIOPEN_CONVOLUTION_ATTRIB_DETERMINISTIC;
            call!(api, miopenSetConvolutionAttribute(all.conv, repeatable, 1))?;
            // On gfx90a a transposed one would otherwise round f16 operands to bf16.
            let coarser = sys::MIOPEN_CONVOLUTION_ATTRIB_FP16_ALT_IMPL;
            call!(api, miopenSetConvolutionAttribute(all.conv, coarser, 0))?;
        }
        Ok(all)
    }
}

impl Drop for Descriptors {
    fn drop(&mut self) {
        // SAFETY: those that are not null were made by `new`, and MIOpen keeps none after a call.
        unsafe {
            for &tensor in self.tensors.iter().filter(|tensor| !tensor.is_null()) {
                self.api.miopenDestroyTensorDescriptor(tensor);
            }
            if !self.conv.is_null() {
                self.api.miopenDestroyConvolutionDescriptor(self.conv);
            }
        }
    }
}

fn check(api: &sys::Api, call: &'static str, code: sys::miopenStatus_t) -> Result<()> {
    if code == sys::miopenStatusSuccess {
        return Ok(());
    }
    // SAFETY: it takes any code, and gives a static string.
    let message = unsafe { string_at(api.miopenGetErrorString(code)) };
    Err(Error::Call {
        call,
        code,
        message,
    })
}
