//! All four convolutions as one two-dimensional op, and grouped ones with their gradients.

use super::RocmStorage;
use crate::conv::{ParamsConv1D, ParamsConv2D, ParamsConvTranspose1D, ParamsConvTranspose2D};
use crate::{CpuStorage, CustomOp2, Layout, Result, Shape, Tensor};
use rocm_backend::{Conv, Kind, View};

#[derive(Clone, Copy)]
pub struct Geometry {
    name: &'static str,
    conv: Conv,
    /// Batch, channels, rows and columns.
    output: [usize; 4],
}

/// One spatial dimension, as Candle describes it.
#[derive(Clone, Copy, Debug)]
struct Axis {
    input: usize,
    taps: usize,
    stride: usize,
    padding: usize,
    dilation: usize,
    /// Only a transposed convolution has any.
    output_padding: Option<usize>,
}

impl Axis {
    /// The height of a one-dimensional convolution.
    const FLAT: Self = Self {
        input: 1,
        taps: 1,
        stride: 1,
        padding: 0,
        dilation: 1,
        output_padding: None,
    };

    fn output(&self) -> Option<usize> {
        let reach = self
            .taps
            .checked_sub(1)?
            .checked_mul(self.dilation)?
            .checked_add(1)?;
        let padding = self.padding.checked_mul(2)?;
        match self.output_padding {
            None => Some(
                self.input
                    .checked_add(padding)?
                    .checked_sub(reach)?
                    .checked_div(self.stride)?
                    + 1,
            ),
            Some(extra) => {
                let last = self.input.checked_sub(1)?.checked_mul(self.stride)?;
                last.checked_add(reach)?
                    .checked_add(extra)?
                    .checked_sub(padding)
            }
        }
    }
}

macro_rules! axis {
    ($params:ident, $input:ident, $taps:ident, $output_padding:expr) => {
        Axis {
            input: $params.$input,
            taps: $params.$taps,
            stride: $params.stride,
            padding: $params.padding,
            dilation: $params.dilation,
            output_padding: $output_padding,
        }
    };
}

impl Geometry {
    pub fn conv1d(p: &ParamsConv1D, groups: usize) -> Result<Self> {
        Self::new(
            "conv1d",
            p.b_size,
            p.c_out,
            groups,
            [Axis::FLAT, axis!(p, l_in, k_size, None)],
        )
    }

    pub fn conv_transpose1d(p: &ParamsConvTranspose1D, groups: usize) -> Result<Self> {
        let axes = [Axis::FLAT, axis!(p, l_in, k_size, Some(p.output_padding))];
        Self::new("conv-transpose1d", p.b_size, p.c_out, groups, axes)
    }

    pub fn conv2d(p: &ParamsConv2D, groups: usize) -> Result<Self> {
        Self::new(
            "conv2d",
            p.b_size,
            p.c_out,
            groups,
            [axis!(p, i_h, k_h, None), axis!(p, i_w, k_w, None)],
        )
    }

    pub fn conv_transpose2d(p: &ParamsConvTranspose2D) -> Result<Self> {
        let extra = Some(p.output_padding);
        Self::new(
            "conv-transpose2d",
            p.b_size,
            p.c_out,
            1,
            [axis!(p, i_h, k_h, extra), axis!(p, i_w, k_w, extra)],
        )
    }

    fn new(
        name: &'static str,
        batch: usize,
        group_outputs: usize,
        groups: usize,
        axes: [Axis; 2],
    ) -> Result<Self> {
        let [rows, columns] = axes.map(|axis| match axis.output() {
            Some(size) => Ok(size),
            None => crate::bail!("{name}: the kernel does not fit the input: {axis:?}"),
        });
        let conv = Conv {
            stride: axes.map(|axis| axis.stride),
            padding: axes.map(|axis| axis.padding),
            dilation: axes.map(|axis| axis.dilation),
            groups,
            transposed: axes[1].output_padding.is_some(),
        };
        Ok(Self {
            name,
            conv,
            output: [batch, group_outputs * groups, rows?, columns?],
        })
    }

    pub fn run(
        &self,
        src: &RocmStorage,
        layout: &Layout,
        kernel: &RocmStorage,
        kernel_layout: &Layout,
    ) -> Result<RocmStorage> {
        let inputs = [
            src.view(layout, self.name)?,
            kernel.view(kernel_layout, self.name)?,
        ];
        let inputs = inputs.map(|view: View| {
            if view.rank() == 3 {
                view.repeated(2, 1)
            } else {
                view
            }
        });
        src.device.produce(
            self.name,
            &Kind::Conv(self.conv),
            &inputs.each_ref().map(View::operand),
            src.dtype,
            &self.output,
        )
    }

    fn apply_flat(self, src: &Tensor, kernel: &Tensor) -> Result<Tensor> {
        src.unsqueeze(2)?
            .apply_op2(&kernel.unsqueeze(2)?, self)?
            .squeeze(2)
    }

    /// A convolution too: over the batch, of each image channel with its group's feature maps.
    fn kernel_gradient(
        &self,
        image: &Tensor,
        features: &Tensor,
        kernel: &Tensor,
    ) -> Result<Tensor> {
        let (batch, _, height, width) = image.dims4()?;
        let (maps, group_channels, rows, columns) = kernel.dims4()?;
        let Conv {
            stride,
            dilation,
            groups,
            ..
        } = self.conv;
        let by_channel = image
            .reshape((batch, groups, group_channels, height, width))?
            .transpose(0, 2)?
            .reshape((group_channels, groups * batch, height, width))?;
        let conv = Conv {
            stride: dilation,
            dilation: stride,
            transposed: false,
            ..self.conv
        };
        let geometry = Self {
            conv,
            output: [group_channels, maps, rows, columns],
            ..*self
        };
        by_channel
            .apply_op2(&features.transpose(0, 1)?, geometry)?
            .transpose(0, 1)
    }
}

impl CustomOp2 for Geometry {
    fn name(&self) -> &'static str {
        self.name
    }

    fn cpu_fwd(
        &self,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        crate::bail!("ROCm's grouped {} was given CPU tensors", self.name)
    }

    fn rocm_fwd(
        &self,
        src: &RocmStorage,
        layout: &Layout,
        kernel: &RocmStorage,
        kernel_layout: &Layout,
    ) -> Result<(RocmStorage, Shape)> {
        Ok((
            self.run(src, layout, kernel, kernel_layout)?,
            Shape::from_dims(&self.output),
        ))
    }

    fn bwd(
        &self,
        src: &Tensor,
        kernel: &Tensor,
        _: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>)> {
        let conv = Conv {
            transposed: !self.conv.transposed,
            ..self.conv
        };
        let backwards = Self {
            conv,
            output: src.dims4()?.into(),
            ..*self
        };
        let (image, features) = if self.conv.transposed {
            (gradient, src)
        } else {
            (src, gradient)
        };
        Ok((
            Some(gradient.apply_op2(kernel, backwards)?),
            Some(self.kernel_gradient(image, features, kernel)?),
        ))
    }
}

pub fn grouped_conv1d(
    src: &Tensor,
    kernel: &Tensor,
    params: &ParamsConv1D,
    groups: usize,
) -> Result<Tensor> {
    Geometry::conv1d(params, groups)?.apply_flat(src, kernel)
}

pub fn grouped_conv_transpose1d(
    src: &Tensor,
    kernel: &Tensor,
    params: &ParamsConvTranspose1D,
    groups: usize,
) -> Result<Tensor> {
    Geometry::conv_transpose1d(params, groups)?.apply_flat(src, kernel)
}

pub fn grouped_conv2d(
    src: &Tensor,
    kernel: &Tensor,
    params: &ParamsConv2D,
    groups: usize,
) -> Result<Tensor> {
    src.apply_op2(kernel, Geometry::conv2d(params, groups)?)
}
