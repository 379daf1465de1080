//! A convolution's operands, and its windows as the kernels take them.

use crate::arch::Target;
use crate::ir::span::{collapse, spans_of};
use crate::ir::{is_pointwise_float, Conv, Expr, Kind};
use crate::lower::launcher::{Op, View};
use crate::lower::vectorize::suits_one_piece;
use candle_kernels::hip::args::{ConvWindow, FastDivmod};

#[derive(Clone, Copy)]
pub struct Convolution<'a> {
    pub conv: &'a Conv,
    pub src: &'a View,
    pub weights: &'a View,
    pub dst: &'a View,
    /// With its inputs after the first, as (image, channel, pixel).
    pub epilogue: Option<(&'a Expr, &'a [View])>,
}

impl<'a> Convolution<'a> {
    pub fn of(op: &'a Op) -> Option<Self> {
        let ([src, weights], others) = op.inputs.split_first_chunk()?;
        let (conv, epilogue) = match &op.kind {
            Kind::Conv(conv) => (conv, None),
            Kind::ConvEpilogue(conv, expr) => (conv, Some((expr, others))),
            _ => return None,
        };
        Some(Self {
            conv,
            src,
            weights,
            dst: &op.output,
            epilogue,
        })
    }

    pub fn windows(&self) -> [ConvWindow; 2] {
        [0, 1].map(|axis| ConvWindow {
            input: self.src.dims[2 + axis] as u32,
            output: FastDivmod::new(self.dst.dims[2 + axis] as u32),
            taps: self.weights.dims[2 + axis] as u32,
            stride: FastDivmod::new(self.conv.stride[axis] as u32),
            padding: self.conv.padding[axis] as u32,
            dilation: self.conv.dilation[axis] as u32,
        })
    }

    /// The input and the output channels of a group.
    pub fn group_channels(&self) -> [usize; 2] {
        [self.src, self.dst].map(|view| view.dims[1] / self.conv.groups)
    }

    /// Along the groups, their output and input channels, and the rows and columns of taps.
    pub fn weight_strides(&self) -> [usize; 5] {
        let [first, second, row, column] = [0, 1, 2, 3].map(|dim| self.weights.strides[dim]);
        let [inputs, outputs] = self.group_channels();
        match self.conv.transposed {
            true => [first * inputs, second, first, row, column],
            false => [first * outputs, first, second, row, column],
        }
    }

    /// Whether each output pixel takes only the input pixel at its own place.
    pub fn is_pointwise(&self) -> bool {
        area(self.weights) == 1
            && (self.conv.stride, self.conv.padding) == ([1; 2], [0; 2])
            && self.src.dims[2..] == self.dst.dims[2..]
    }

    /// Whether it suits the kernels that have an epilogue, which sum in f32 and index with 32 bits.
    pub fn is_small_float(&self, target: &Target) -> bool {
        let others = self.epilogue.map_or(&[][..], |(_, others)| others);
        let mut views = [self.src, self.weights, self.dst].into_iter().chain(others);
        is_pointwise_float(self.src) && views.all(|view| suits_one_piece(view, target))
    }
}

pub fn area(view: &View) -> usize {
    view.dims[2] * view.dims[3]
}

/// As (batch, channel, pixel), if its planes allow it.
pub fn as_pixels(view: &View) -> Option<View> {
    let stride = match collapse(spans_of([view], 4).skip(2))[..] {
        [] => 1,
        [pixels] => pixels.strides[0],
        _ => return None,
    };
    let dims = [view.dims[0], view.dims[1], area(view)];
    Some(view.restrided(&dims, &[view.strides[0], view.strides[1], stride]))
}

/// The first `N` strides, for a kernel that indexes with 32 bits. That of a dimension of size 1 may
/// be any number, and is never used.
pub fn narrow<const N: usize>(strides: &[usize]) -> [u32; N] {
    std::array::from_fn(|dim| strides[dim] as u32)
}
