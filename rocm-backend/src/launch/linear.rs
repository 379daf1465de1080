//! Products with stored weights, quantized or of experts: the choice of method, and decoding.

use super::dequantize::planes;
use super::few_rows::MOST_ROWS;
use super::vector::lanes_for_units;
use super::Launcher;
use crate::{DType, Format, Indexing, Result, View};
use arrayvec::ArrayVec;
use candle_kernels::hip::args::{
    Address, FastDivmod, FastDivmod64, GroupedMatmulArgs, QuantizeArgs, Routing, BLOCK,
    QGEMV_COLUMNS,
};
use candle_kernels::hip::table::{self, Experts, Quantize};

const THREADS: usize = BLOCK as usize;
/// Quantize that share a scale when they are bytes.
const RUN: usize = 16;
/// With more slots an expert than this, tiles read less than a pass over the weights for each.
const MOST_SLOTS_AN_EXPERT: usize = 2;

/// A product whose operands are ready but for the form of its activations.
pub struct Linear<'a> {
    pub format: Option<Format>,
    pub src: &'a View,
    pub dst: &'a View,
    /// Each slot's expert, in a mixture.
    pub experts: Option<&'a View>,
    pub args: GroupedMatmulArgs,
}

impl Launcher<'_> {
    pub(super) fn linear(
        &mut self,
        format: Option<Format>,
        src: &View,
        weights: &View,
        routing: &[View],
        dst: &View,
    ) -> Result<()> {
        let (slots, columns, depth) = (dst.dims[0], dst.dims[1], src.dims[1]);
        match format {
            _ if !routing.is_empty() => {}
            None => return self.float_linear(src, weights, dst),
            Some(format) if self.prefers_slabs(slots) => {
                return self.in_slabs(format, src, weights, dst)
            }
            Some(_) => {}
        }
        let aligned = |view: &View| {
            view.is_contiguous() && view.offset.is_multiple_of(view.dtype.vector_size())
        };
        let (src, weights) = (
            self.copy_unless(aligned(src), src)?,
            self.copy_unless(aligned(weights), weights)?,
        );
        let routing = routing
            .iter()
            .map(|view| self.contiguous(view))
            .collect::<Result<ArrayVec<_, 3>>>()?;
        let array = |index: usize| {
            routing
                .get(index)
                .map_or(Ok(Address(0)), |view| view.address())
        };
        let experts = if routing.is_empty() {
            1
        } else {
            weights.dims[0]
        };
        let args = GroupedMatmulArgs {
            dst: dst.address()?,
            src: src.address()?,
            planes: planes(format, &weights)?,
            routing: Routing {
                experts: array(0)?,
                tokens: array(1)?,
                factors: array(2)?,
                slots_per_input: FastDivmod::new((slots / src.dims[0]) as u32),
                expert_check: self.id_check(Indexing::Expert, DType::U32, experts),
                token_check: self.id_check(Indexing::Token, DType::U32, slots),
                ..Routing::default()
            },
            m: slots as u32,
            n: columns as u32,
            k: depth as u32,
            dst_type: dst.dtype as u32,
            ..GroupedMatmulArgs::default()
        };
        let linear = Linear {
            format,
            src: &src,
            dst,
            experts: routing.first().map(|view| &**view),
            args,
        };
        // The caller's slots may leave rows out, which must not show what the memory held before.
        if routing.len() > 1 {
            self.fill(0, dst)?;
        }
        let few = if routing.is_empty() {
            MOST_ROWS
        } else {
            MOST_SLOTS_AN_EXPERT * experts
        };
        if slots <= few && depth.is_multiple_of(src.dtype.vector_size()) {
            self.dot_linear(linear)
        } else {
            self.tiled_linear(linear)
        }
    }

    /// By `matmul`, through f32 where that cannot store the type of `dst`.
    pub(super) fn float_linear(&mut self, src: &View, weights: &View, dst: &View) -> Result<()> {
        let weights = weights.clone().transposed(0, 1);
        if dst.dtype == src.dtype || dst.dtype == DType::F32 {
            return self.matmul(src, &weights, dst);
        }
        let [sums, rounded] = [DType::F32, dst.dtype].map(|dtype| self.scratch(dtype, &dst.dims));
        self.matmul(src, &weights, &sums)?;
        self.cast(&sums, &rounded)?;
        self.copy(&rounded, dst)
    }

    /// The converted rows, and their scales.
    pub(super) fn convert_activations(&mut self, form: Quantize, src: &View) -> Result<[View; 2]> {
        let (dtype, scales, threads) = match form {
            Quantize::Q8 => (DType::U8, 2 * src.count() / RUN, src.count() / RUN),
            Quantize::F16 => (DType::F16, src.dims[0], src.dims[0] * THREADS),
        };
        let converted = [
            self.scratch(dtype, &src.dims),
            self.scratch(DType::F32, &[scales]),
        ];
        let conversion = QuantizeArgs {
            dst: converted[0].address()?,
            scales: converted[1].address()?,
            src: src.address()?,
            count: src.count() as u64,
            length: src.dims[1] as u32,
        };
        self.launch(
            &self.kernel(table::QUANTIZE, form, src.dtype)?,
            threads,
            &conversion,
        )?;
        Ok(converted)
    }

    /// Points `args` at the converted activations and their scales, which it returns to be kept.
    pub(super) fn convert_for(
        &mut self,
        args: &mut GroupedMatmulArgs,
        form: Quantize,
        src: &View,
    ) -> Result<[View; 2]> {
        let converted = self.convert_activations(form, src)?;
        (args.src, args.scales) = (converted[0].address()?, converted[1].address()?);
        Ok(converted)
    }

    fn dot_linear(
        &mut self,
        Linear {
            format,
            src,
            dst,
            experts,
            mut args,
        }: Linear,
    ) -> Result<()> {
        let (passes, rows) = if experts.is_some() {
            (dst.dims[0], 1)
        } else {
            (1, dst.dims[0])
        };
        let (kernel, unit, _activations) = match format {
            None => (
                self.kernel(table::EXPERTS, Experts::Gemv, src.dtype)?,
                src.dtype.vector_size(),
                None,
            ),
            Some(format) => {
                let family = match rows {
                    1 => table::QGEMV_1,
                    2..=4 => table::QGEMV_4,
                    _ => table::QGEMV_8,
                };
                let activations = self.convert_for(&mut args, Quantize::Q8, src)?;
                (
                    self.kernel(family, format.kernel(), DType::U8)?,
                    format.unit_weights(),
                    Some(activations),
                )
            }
        };
        let groups =
            dst.dims[1].div_ceil(QGEMV_COLUMNS as usize / if unit == 4 * RUN { 2 } else { 1 });
        // The same for any number of rows, so that a row's result does not depend on the others.
        let lanes = match experts {
            None => lanes_for_units(src.dims[1] / unit),
            Some(_) => self.lanes_along_depth(src.dims[1] / unit, passes * groups, 1),
        };
        let column_tiles = (groups * lanes).div_ceil(THREADS);
        (args.lanes_shift, args.column_tiles) = (lanes.ilog2(), FastDivmod64::new(column_tiles));
        self.launch(&kernel, passes * column_tiles * THREADS, &args)
    }
}
