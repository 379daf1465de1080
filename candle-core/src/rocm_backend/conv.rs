//! All four convolutions as one two-dimensional op, and grouped ones with their gradients.

use super::held::produce;
use super::RocmStorage;
use crate::autograd::keeps_graph;
use crate::conv::{ParamsConv1D, ParamsConv2D, ParamsConvTranspose1D, ParamsConvTranspose2D};
use crate::{CpuStorage, CustomOp2, Layout, Result, Shape, Tensor};
use rocm_backend::{Conv, Kind, Training, View};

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
        let (of, wanted) = (
            ConvGradients(self.conv),
            [src, kernel].map(Tensor::track_op),
        );
        let [src, kernel] =
            [src, kernel].map(|x| if keeps_graph() { x.clone() } else { x.detach() });
        let of_input = wanted[0].then(|| of.of_input(&src, &kernel, gradient));
        let of_kernel = wanted[1].then(|| of.of_kernel(&src, &kernel, gradient));
        Ok((of_input.transpose()?, of_kernel.transpose()?))
    }
}

/// Takes tensors of one spatial dimension or two.
pub struct ConvGradients(Conv);

impl ConvGradients {
    pub fn new([padding, stride, dilation]: [usize; 3], rank: usize, transposed: bool) -> Self {
        let along = |own, flat| [if rank == 3 { flat } else { own }, own];
        Self(Conv {
            stride: along(stride, Axis::FLAT.stride),
            padding: along(padding, Axis::FLAT.padding),
            dilation: along(dilation, Axis::FLAT.dilation),
            groups: 1,
            transposed,
        })
    }

    pub fn of_input(&self, src: &Tensor, kernel: &Tensor, grad: &Tensor) -> Result<Tensor> {
        let backwards = Geometry {
            name: "conv-backward",
            conv: Conv {
                transposed: !self.0.transposed,
                ..self.0
            },
            output: planar(src)?.dims4()?.into(),
        };
        let found = planar(grad)?.apply_op2(&planar(kernel)?, backwards)?;
        found.reshape(src.shape())
    }

    pub fn of_kernel(&self, src: &Tensor, kernel: &Tensor, grad: &Tensor) -> Result<Tensor> {
        let name = "conv-weights-backward";
        let (image, features) = match self.0.transposed {
            true => (planar(grad)?, planar(src)?),
            false => (planar(src)?, planar(grad)?),
        };
        let dims @ [maps, channels, rows, columns] = planar(kernel)?.dims4()?.into();
        let conv = Conv {
            transposed: false,
            ..self.0
        };
        let is_small = |x: &Tensor| (1..1 << 30).contains(&x.elem_count());
        let is_taken =
            [src, kernel, grad].into_iter().all(is_small) && grad.dtype().size_in_bytes() > 1;
        if is_taken && !keeps_graph() {
            let kind = Kind::Training(Training::ConvWeightsBackward(conv));
            let found = produce(name, &kind, &[&image, &features], grad.dtype(), &dims)?;
            return found.reshape(kernel.shape());
        }
        // A convolution too: over the batch, of each image channel with its group's feature maps.
        let (batch, _, height, width) = image.dims4()?;
        let by_channel = image
            .reshape((batch, conv.groups, channels, height, width))?
            .transpose(0, 2)?
            .reshape((channels, conv.groups * batch, height, width))?;
        let geometry = Geometry {
            name,
            conv: Conv {
                stride: conv.dilation,
                dilation: conv.stride,
                ..conv
            },
            output: [channels, maps, rows, columns],
        };
        let found = by_channel.apply_op2(&features.transpose(0, 1)?, geometry)?;
        found.transpose(0, 1)?.reshape(kernel.shape())
    }
}

fn planar(x: &Tensor) -> Result<Tensor> {
    match x.rank() {
        3 => x.unsqueeze(2),
        _ => Ok(x.clone()),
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
