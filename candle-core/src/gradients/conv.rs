//! The gradients of the four convolutions, which are convolutions too.

use crate::op::Op;
use crate::{Result, Tensor};

pub(super) struct Convolution<'a> {
    pub input: &'a Tensor,
    pub kernel: &'a Tensor,
    padding: usize,
    stride: usize,
    dilation: usize,
    is_transposed: bool,
}

/// One output padding serves both axes, and a stride need not divide the input, so a gradient may
/// come out larger than its tensor.
fn cropped_like(grad: Tensor, like: &Tensor) -> Result<Tensor> {
    (2..like.rank()).try_fold(grad, |grad, axis| grad.narrow(axis, 0, like.dim(axis)?))
}

impl<'a> Convolution<'a> {
    pub fn of(op: &'a Op) -> Option<Self> {
        macro_rules! any_of {
            ($($kind:ident: $is_transposed:literal,)*) => {
                match *op {
                    $(Op::$kind { ref arg, ref kernel, padding, stride, dilation, .. } => {
                        let (input, is_transposed) = (arg, $is_transposed);
                        Some(Self { input, kernel, padding, stride, dilation, is_transposed })
                    })*
                    _ => None,
                }
            };
        }
        any_of! { Conv1D: false, Conv2D: false, ConvTranspose1D: true, ConvTranspose2D: true, }
    }

    #[cfg(feature = "rocm")]
    fn on_rocm(&self) -> Option<crate::rocm_backend::ConvGradients> {
        let steps = [self.padding, self.stride, self.dilation];
        (self.input.device().is_rocm()).then(|| {
            crate::rocm_backend::ConvGradients::new(steps, self.input.rank(), self.is_transposed)
        })
    }

    fn convolve(&self, x: &Tensor, by: &Tensor, [stride, dilation]: [usize; 2]) -> Result<Tensor> {
        match x.rank() {
            3 => x.conv1d(by, self.padding, stride, dilation, 1),
            _ => x.conv2d(by, self.padding, stride, dilation, 1),
        }
    }

    pub fn input_gradient(&self, grad: &Tensor) -> Result<Tensor> {
        #[cfg(feature = "rocm")]
        if let Some(rocm) = self.on_rocm() {
            return rocm.of_input(self.input, self.kernel, grad);
        }
        let (kernel, padding) = (self.kernel, self.padding);
        let (stride, dilation) = (self.stride, self.dilation);
        let uncovered = || {
            let along = |(input, taps)| (input + 2 * padding - dilation * (taps - 1) - 1) % stride;
            let sizes = self.input.dims().iter().zip(kernel.dims());
            sizes.skip(2).map(along).max().unwrap_or(0)
        };
        let found = match grad.rank() {
            _ if self.is_transposed => self.convolve(grad, kernel, [stride, dilation]),
            3 => grad.conv_transpose1d(kernel, padding, uncovered(), stride, dilation, 1),
            _ => grad.conv_transpose2d(kernel, padding, uncovered(), stride, dilation),
        };
        cropped_like(found?, self.input)
    }

    /// Over the batch, of each channel of the image with each feature map.
    pub fn kernel_gradient(&self, grad: &Tensor) -> Result<Tensor> {
        #[cfg(feature = "rocm")]
        if let Some(rocm) = self.on_rocm() {
            return rocm.of_kernel(self.input, self.kernel, grad);
        }
        let (image, features) = match self.is_transposed {
            true => (grad, self.input),
            false => (self.input, grad),
        };
        let (image, features) = (image.transpose(0, 1)?, features.transpose(0, 1)?);
        let found = self.convolve(&image, &features, [self.dilation, self.stride])?;
        cropped_like(found.transpose(0, 1)?, self.kernel)
    }
}
