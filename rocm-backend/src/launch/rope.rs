//! Rotary position embeddings.

use super::{wide, Launcher};
use crate::view::address_of;
use crate::{Result, Rope, View};
use candle_kernels::hip::args::{FastDivmod64, RopeArgs};
use candle_kernels::hip::table;

/// A thread turns `packet` pairs.
pub fn rope_args(
    [src, cos, sin]: [&View; 3],
    norm: Option<(&View, f32)>,
    dst: &View,
    packet: usize,
) -> Result<RopeArgs> {
    Ok(RopeArgs {
        gain: address_of(norm.map(|(gain, _)| gain))?,
        epsilon: norm.map_or(0.0, |(_, epsilon)| epsilon),
        cos_type: cos.dtype as u32,
        sin_type: sin.dtype as u32,
        dst: dst.address()?,
        src: src.address()?,
        cos: cos.address()?,
        sin: sin.address()?,
        count: (cos.count() / packet) as u64,
        parts: FastDivmod64::new(cos.dims[3] / packet),
        inner: FastDivmod64::new(src.dims[2]),
        middle: FastDivmod64::new(src.dims[1]),
        dst_strides: wide(&dst.strides),
        src_strides: wide(&src.strides),
        cos_strides: wide(&cos.strides),
        sin_strides: wide(&sin.strides),
    })
}

impl Launcher<'_> {
    /// Each head of `dst` is contiguous. With a norm, all the operands are packed.
    pub(super) fn rope(
        &mut self,
        pairs: Rope,
        [src, cos, sin]: [&View; 3],
        norm: Option<(&View, f32)>,
        dst: &View,
    ) -> Result<()> {
        let dense = |view: &View| view.strides[3] == 1 || view.dims[3] == 1;
        let src = self.copy_unless(dense(src), src)?;
        let cos = self.copy_unless(dense(cos), cos)?;
        let sin = self.copy_unless(dense(sin), sin)?;
        let inputs = [&*src, &cos, &sin];
        let (family, packet) = match inputs.into_iter().chain([dst]).all(View::is_packed) {
            true => (table::ROPE, dst.dtype.vector_size()),
            false => (table::ROPE_UNALIGNED, 1),
        };
        let args = rope_args(inputs, norm, dst, packet)?;
        let kernel = self.kernel(family, pairs, dst.dtype)?;
        self.launch(&kernel, args.count as usize, &args)
    }
}
