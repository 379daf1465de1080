//! Rotary position embeddings.

use super::launcher::{address_of, wide, Launcher, Op, View};
use crate::error::Result;
use crate::ir::{Kind, Rope};
use candle_kernels::hip::args::{FastDivmod64, RopeArgs};
use candle_kernels::hip::table;

/// A thread turns `width` pairs. The inputs are the op's first three, or copies of them.
pub fn rope_args(op: &Op, inputs @ [src, cos, sin]: [&View; 3], width: usize) -> RopeArgs {
    let dst = &op.output;
    let mut args = RopeArgs {
        epsilon: match op.kind {
            Kind::NormRope(_, epsilon) => epsilon.to_f32(),
            _ => 0.0,
        },
        cos_type: cos.dtype as u32,
        sin_type: sin.dtype as u32,
        count: (cos.count() / width) as u64,
        parts: FastDivmod64::new(cos.dims[3] / width),
        inner: FastDivmod64::new(src.dims[2]),
        middle: FastDivmod64::new(src.dims[1]),
        dst_strides: wide(&dst.strides),
        src_strides: wide(&src.strides),
        cos_strides: wide(&cos.strides),
        sin_strides: wide(&sin.strides),
        ..RopeArgs::default()
    };
    set_rope_addresses(&mut args, op, inputs);
    args
}

#[inline]
pub fn set_rope_addresses(args: &mut RopeArgs, op: &Op, [src, cos, sin]: [&View; 3]) {
    (args.dst, args.gain) = (op.output.address(), address_of(op.inputs.get(3)));
    (args.src, args.cos, args.sin) = (src.address(), cos.address(), sin.address());
}

impl Launcher<'_> {
    pub(super) fn rope(&mut self, style: Rope, op: &Op) -> Result<()> {
        let ([src, cos, sin], dst) = ([0, 1, 2].map(|input| &op.inputs[input]), &op.output);
        let dense = |view: &View| view.strides[3] == 1 || view.dims[3] == 1;
        let src = self.copy_unless(dense(src), src)?;
        let cos = self.copy_unless(dense(cos), cos)?;
        let sin = self.copy_unless(dense(sin), sin)?;
        let inputs = [&*src, &cos, &sin];
        let (family, width) = match inputs.into_iter().chain([dst]).all(View::is_vectorized) {
            true => (table::ROPE, dst.dtype.vector_size()),
            false => (table::ROPE_UNALIGNED, 1),
        };
        let args = rope_args(op, inputs, width);
        let kernel = self.kernel(family, style, dst.dtype)?;
        self.launch(&kernel, args.count as usize, &args)
    }
}
