//! Convolutions that MIOpen does.

use super::geometry::Convolution;
use crate::arch::Target;
use crate::error::Result;
use crate::hip::ConvProblem;
use crate::lower::launcher::{Launcher, View};

/// `None` if MIOpen does not support it.
pub fn problem(convolution: &Convolution, target: &Target) -> Option<ConvProblem> {
    let Convolution {
        conv,
        src,
        weights,
        dst,
        ..
    } = *convolution;
    // It may hand them to rocBLAS.
    let fits = |view: &View| view.count() * view.dtype.size() <= target.arch.limits.blas_bytes;
    (convolution.is_small_float(target) && [src, weights, dst].into_iter().all(fits))
        .then_some(())?;
    let narrow = |pair: [usize; 2]| Some([pair[0].try_into().ok()?, pair[1].try_into().ok()?]);
    // What the larger image has beyond the last window. MIOpen takes no other sizes than its own.
    let (large, small) = if conv.transposed {
        (dst, src)
    } else {
        (src, dst)
    };
    let [rows, columns] = [0, 1].map(|axis| {
        let reach = (weights.dims[2 + axis] - 1).checked_mul(conv.dilation[axis])? + 1;
        let used = (small.dims[2 + axis] - 1).checked_mul(conv.stride[axis])? + reach;
        let rest = (large.dims[2 + axis] + 2 * conv.padding[axis]).checked_sub(used)?;
        (rest < conv.stride[axis]).then_some(rest)
    });
    let rest = narrow([rows?, columns?])?;
    Some(ConvProblem {
        dtype: src.dtype,
        dims: [src, weights, dst].map(|view| std::array::from_fn(|dim| view.dims[dim] as i32)),
        padding: narrow(conv.padding)?,
        stride: narrow(conv.stride)?,
        dilation: narrow(conv.dilation)?,
        groups: conv.groups as i32,
        output_padding: conv.transposed.then_some(rest),
        max_workspace_bytes: target.tuning.general.scratch_bytes,
    })
}

impl Launcher<'_> {
    /// Gives where the sums are, or `None` if MIOpen declines.
    pub(super) fn miopen_conv(
        &mut self,
        convolution: &Convolution,
        problem: &ConvProblem,
    ) -> Result<Option<View>> {
        if !self.stream.has_miopen() {
            return Ok(None);
        }
        let src = self.aligned(convolution.src)?;
        let weights = self.aligned(convolution.weights)?;
        let sums = self.room_before(convolution.dst, src.dtype)?;
        let addresses = [&*src, &weights, &sums].map(View::address);
        // SAFETY: these are contiguous views of the problem's sizes, inside their buffers.
        let is_done = unsafe { self.stream.convolve(problem, addresses)? };
        Ok(is_done.then_some(sums))
    }
}
