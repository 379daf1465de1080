//! The elementwise ops on a convolution's result: in its own launch, or else after it.

use super::geometry::{area, narrow, Convolution};
use crate::error::Result;
use crate::ir::Expr;
use crate::lower::launcher::Launcher;
use crate::lower::pointwise::encode;
use candle_kernels::hip::args::{ConvEpilogueArg, ConvOutput, MAX_CONV_EPILOGUE_ARGS, QUAD};

const _: () = assert!(Expr::<usize>::MAX_CONV_INPUTS == MAX_CONV_EPILOGUE_ARGS as usize + 1);

pub fn output_of(convolution: &Convolution) -> ConvOutput {
    let (dst, (expr, others)) = (
        convolution.dst,
        convolution.epilogue.unwrap_or((&Expr::IDENTITY, &[])),
    );
    let mut output = ConvOutput {
        dst: dst.address(),
        dtype: convolution.src.dtype as u32,
        dst_type: dst.dtype as u32,
        channels: dst.dims[1] as u32,
        pixels: area(dst) as u32,
        epilogue: encode(expr),
        ..ConvOutput::default()
    };
    for (arg, view) in output.args.iter_mut().zip(others) {
        *arg = ConvEpilogueArg {
            data: view.address(),
            dtype: view.dtype as u32,
            has_quads: view.has_vector_rows(QUAD as usize).into(),
            strides: narrow(&view.strides),
        };
    }
    output
}

impl Launcher<'_> {
    /// For a `convolve` that has no epilogue of its own.
    pub(super) fn with_epilogue_apart(
        &mut self,
        convolution: &Convolution,
        convolve: fn(&mut Self, &Convolution) -> Result<()>,
    ) -> Result<()> {
        let Some((expr, mut others)) = convolution.epilogue else {
            return convolve(self, convolution);
        };
        let dst = convolution.dst;
        let room_for = |launcher: &mut Self, dtype| match dtype == dst.dtype {
            true => Ok(dst.clone()),
            false => launcher.scratch(dtype, &dst.dims),
        };
        let mut value = room_for(self, convolution.src.dtype)?;
        let plain = Convolution {
            dst: &value,
            epilogue: None,
            ..*convolution
        };
        convolve(self, &plain)?;
        for part in expr.parts() {
            let result = room_for(self, part.result(value.dtype))?;
            let own;
            (own, others) = others.split_at(part.input_count() - 1);
            self.pointwise(&part, &[&[value], own].concat(), &result)?;
            value = result;
        }
        Ok(())
    }
}
