//! A convolution's windows, as the kernels take them.

use crate::ir::Conv;
use crate::lower::launcher::View;
use candle_kernels::hip::args::{ConvWindow, FastDivmod};

pub fn windows(conv: &Conv, src: &View, weights: &View, dst: &View) -> [ConvWindow; 2] {
    [0, 1].map(|axis| ConvWindow {
        input: src.dims[2 + axis] as u32,
        output: FastDivmod::new(dst.dims[2 + axis] as u32),
        taps: weights.dims[2 + axis] as u32,
        stride: FastDivmod::new(conv.stride[axis] as u32),
        padding: conv.padding[axis] as u32,
        dilation: conv.dilation[axis] as u32,
    })
}

pub fn area(view: &View) -> usize {
    view.dims[2] * view.dims[3]
}
