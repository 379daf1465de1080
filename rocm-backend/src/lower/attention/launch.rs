//! Attention's arguments, and its launches.

use super::problem::AttentionProblem;
use super::select::{select, DECODE_HEAD_SIZES};
use super::tiling::Tiling;
use crate::arch::{AttentionAlgo, Target};
use crate::error::{Error, Result};
use crate::ir::{Attention, AttentionInputs, DType, Kind, Mask, MAX_MASKS};
use crate::lower::launcher::{address_of, wide, Launcher, Op, View};
use candle_kernels::hip::args::{
    AttentionArgs, CombineArgs, FastDivmod, FastDivmod64, Heads, MaskScanArgs, MaskSpan, ScoreMask,
    ATTN_DECODE_BLOCK, ATTN_DECODE_ELEMENTS, BLOCK, EXTREME_FLAGS,
};
use candle_kernels::hip::table::{
    self, AttnCombine, AttnDecode, AttnDecodeGqa, AttnMasked, AttnPrefill, AttnScanMask,
    AttnSplitKv,
};
use candle_kernels::hip::Operation;
use std::f32::consts::LOG2_E;

pub(super) type Inputs<'a> = AttentionInputs<&'a View>;

#[derive(Debug)]
pub struct AttentionChoice {
    problem: AttentionProblem,
    algo: AttentionAlgo,
    tiling: Tiling,
    /// All but the addresses, unless an input must first be copied.
    args: Option<Box<AttentionArgs>>,
}

impl AttentionChoice {
    pub fn new(op: &Op, target: &Target) -> Option<Self> {
        let problem = AttentionProblem::of(op)?;
        let algo = select(&problem, target);
        let tiling = Tiling::new(algo, &problem, target);
        let (attention, inputs) = operands(op).ok()?;
        let args = (op.inputs.iter().all(|view| is_usable(view, &inputs)))
            .then(|| tiled(arguments(&problem, attention, &inputs), &tiling, &op.output).into());
        Some(Self {
            tiling,
            args,
            problem,
            algo,
        })
    }
}

impl Launcher<'_> {
    pub(in crate::lower) fn attention(
        &mut self,
        choice: &mut AttentionChoice,
        op: &Op,
    ) -> Result<()> {
        let AttentionChoice {
            problem,
            algo,
            tiling,
            args,
        } = choice;
        let how = (&*problem, *algo, &*tiling);
        let (attention, inputs) = operands(op)?;
        if let Some(args) = args {
            return self.launch_attention(how, args, &inputs, &op.output);
        }
        let mut copied = op.clone();
        for (copy, view) in copied.inputs.iter_mut().zip(&op.inputs) {
            *copy = self
                .copy_unless(is_usable(view, &inputs), view)?
                .into_owned();
        }
        let (inputs, dst) = (operands(&copied)?.1, &op.output);
        let mut args = tiled(arguments(problem, attention, &inputs), tiling, dst);
        self.launch_attention(how, &mut args, &inputs, dst)
    }

    /// Adds the addresses to `args`.
    fn launch_attention(
        &mut self,
        (problem, algo, tiling): (&AttentionProblem, AttentionAlgo, &Tiling),
        args: &mut AttentionArgs,
        inputs: &Inputs,
        dst: &View,
    ) -> Result<()> {
        let (size, parts) = (args.head_dim_v as usize, args.parts as usize);
        let rows = dst.count() / size;
        let mut softmaxes = None;
        if parts > 1 {
            args.partials = self.scratch(DType::F32, &[rows, parts, size])?.address();
            args.softmaxes =
                (softmaxes.insert(self.scratch(DType::F32, &[rows, parts, 2])?)).address();
        }
        if inputs.cu_seqlens.is_some() {
            // Rows that no sequence covers come out as zeros.
            self.fill(0, softmaxes.as_ref().unwrap_or(dst))?;
        }
        args.dst.data = dst.address();
        self.place_attention(args, inputs);
        if let Some(rows) = tiling.scanned_mask_rows {
            self.scan_mask(problem, rows, args)?;
        }

        let blocks = (problem.count.checked_mul(tiling.row_tiles * tiling.splits))
            .ok_or_else(|| Error::invalid(self.op_name, "`q` is too large"))?;
        let (dtype, bucket) = (problem.dtype, problem.head_bucket());
        let (kernel, threads) = match algo {
            AttentionAlgo::Decode if tiling.has_small_blocks => {
                let heads = AttnDecodeGqa::ALL[tiling.block_rows - 1];
                (self.kernel(table::ATTN_DECODE_GQA, heads, dtype), BLOCK)
            }
            AttentionAlgo::Decode => (
                self.kernel(table::ATTN_DECODE, AttnDecode::Query, dtype),
                ATTN_DECODE_BLOCK,
            ),
            AttentionAlgo::SplitKv => (
                self.kernel(table::ATTN_SPLIT_KV, AttnSplitKv::ALL[bucket], dtype),
                BLOCK,
            ),
            AttentionAlgo::Prefill if !problem.has_plain_masks => (
                self.kernel(table::ATTN_MASKED, AttnMasked::ALL[bucket], dtype),
                BLOCK,
            ),
            AttentionAlgo::Prefill if tiling.is_tall => (
                self.kernel(table::ATTN_PREFILL, AttnPrefill::Head64Tall, dtype),
                BLOCK,
            ),
            AttentionAlgo::Prefill => {
                let head = AttnPrefill::ALL[bucket + usize::from(!problem.has_small_f32_heads())];
                (self.kernel(table::ATTN_PREFILL, head, dtype), BLOCK)
            }
        };
        self.launch_blocks(&kernel?, blocks, threads as usize, args)?;
        if parts > 1 {
            self.combine_parts(args, rows, dtype)?;
        }
        Ok(())
    }

    /// Adds the inputs' addresses to `args`.
    pub(super) fn place_attention(&mut self, args: &mut AttentionArgs, inputs: &Inputs) {
        if let Some(starts) = inputs.cu_seqlens {
            [args.cu_seqlens_q, args.cu_seqlens_k] = starts.map(View::address);
            args.fault = self.stream.fault_cell();
        }
        args.queries.data = inputs.q.address();
        args.keys.data = inputs.k.address();
        args.values.data = inputs.v.address();
        for (own, mask) in args.masks.iter_mut().zip(inputs.masks.iter().flatten()) {
            (own.rows.data, own.fill) = (mask.values.address(), address_of(mask.fill));
        }
        args.alibi_slopes = address_of(inputs.alibi_slopes);
        args.block_table = address_of(inputs.block_table);
        args.ranges = address_of(inputs.ranges);
    }

    /// Adds the addresses of what it finds to `args`.
    fn scan_mask(
        &mut self,
        problem: &AttentionProblem,
        rows @ [batch, heads, queries]: [usize; 3],
        args: &mut AttentionArgs,
    ) -> Result<()> {
        let words = size_of::<MaskSpan>() / size_of::<u32>();
        let spans = self.scratch(DType::U32, &[batch, heads, queries, words])?;
        let extremes = self.scratch(DType::U32, &[problem.count, EXTREME_FLAGS as usize])?;
        args.mask_spans = Heads {
            data: spans.address(),
            strides: [0, 1, 2].map(|dim| match rows[dim] {
                1 => 0,
                _ => (spans.strides[dim] / words) as u64,
            }),
        };
        args.extremes = extremes.address();
        let scan = MaskScanArgs {
            attention: *args,
            heads: FastDivmod64::new(heads),
            queries: FastDivmod64::new(queries),
            flags: extremes.count() as u64,
        };
        let kernel = self.kernel(table::ATTN_SCAN_MASK, AttnScanMask::Rows, problem.dtype)?;
        let blocks = extremes.count() + spans.count() / words;
        self.launch_blocks(&kernel, blocks, BLOCK as usize, &scan)
    }

    fn combine_parts(&mut self, args: &AttentionArgs, rows: usize, dtype: DType) -> Result<()> {
        let lanes = (args.head_dim_v as usize / 4).next_power_of_two();
        let combine = CombineArgs {
            dst: args.dst.data,
            partials: args.partials,
            softmaxes: args.softmaxes,
            rows: rows as u64,
            parts: args.parts,
            head_dim_v: args.head_dim_v,
            lanes_shift: lanes.ilog2(),
            exponent_scale: args.exponent_scale,
            unweighted: args.unweighted,
        };
        // A block for each row, unless those would have to take turns.
        let (shared_out, threads) = match rows * BLOCK as usize {
            threads if threads <= self.target.arch.resident_threads() => {
                (AttnCombine::Parts, threads)
            }
            _ => (AttnCombine::Rows, rows * lanes),
        };
        let kernel = self.kernel(table::ATTN_COMBINE, shared_out, dtype)?;
        self.launch(&kernel, threads, &combine)
    }
}

#[inline]
fn operands(op: &Op) -> Result<(&Attention, Inputs<'_>)> {
    let found = match &op.kind {
        Kind::Attention(attention, has) => Some(attention).zip(Inputs::from_list(&op.inputs, *has)),
        _ => None,
    };
    found.ok_or_else(|| Error::invalid(op.name, "wrong number of operands"))
}

/// Whether the kernels can read one of `inputs` where it lies.
pub(super) fn is_usable(view: &View, inputs: &Inputs) -> bool {
    let is_it = |input: &View| std::ptr::eq(input, view);
    if [inputs.q, inputs.k, inputs.v].into_iter().any(is_it) {
        view.is_vectorized() || view.count() == 0
    } else if inputs.masks.iter().flatten().any(|mask| is_it(mask.values)) {
        (view.axes().skip(3)).all(|(size, stride)| size.saturating_mul(stride) < 1 << 30)
    } else {
        view.is_contiguous()
    }
}

fn tiled(args: AttentionArgs, tiling: &Tiling, dst: &View) -> AttentionArgs {
    let mut dst_rows = heads(dst);
    dst_rows.strides = (dst_rows.strides).map(|stride| stride / u64::from(args.head_dim_v));
    AttentionArgs {
        dst: dst_rows,
        row_tiles: FastDivmod64::new(tiling.row_tiles),
        interleaved: FastDivmod64::new(tiling.interleaved),
        splits: FastDivmod64::new(tiling.splits),
        parts: (tiling.splits * tiling.shares) as u32,
        ..args
    }
}

/// Those that do not depend on how blocks share out the work.
pub(super) fn arguments(
    problem: &AttentionProblem,
    attention: &Attention,
    inputs: &Inputs,
) -> AttentionArgs {
    let Inputs { q, k, v, .. } = *inputs;
    let (scale, softcap) = (
        attention.scale.to_f32(),
        attention.softcap.map(|cap| cap.to_f32()),
    );
    let (mut masks, mut mask_count, mut zeroed) = (<[ScoreMask; MAX_MASKS]>::default(), 0, 0);
    for (at, mask) in inputs.masks.iter().enumerate() {
        let Some(mask) = mask else { continue };
        masks[mask_count] = score_mask(mask, attention.fills_zeros[at]);
        mask_count += 1;
        if attention.zeroed == Some(at) {
            zeroed = mask_count;
        }
    }
    // Scaling can wait for the exponent if it keeps the order of scores, and nothing is added.
    let adjusts =
        softcap.is_some() || inputs.alibi_slopes.is_some() || mask_count > 0 || scale <= 0.0;
    AttentionArgs {
        queries: heads(q),
        keys: heads(k),
        values: heads(v),
        masks,
        mask_count: mask_count as u32,
        zeroed: zeroed as u32,
        key_heads: FastDivmod64::new(k.dims[1]),
        gqa_ratio: FastDivmod::new(problem.group as u32),
        page_size: FastDivmod::new(k.dims[2] as u32),
        page_count: k.dims[0] as u32,
        block_table_stride: inputs.block_table.map_or(0, |pages| pages.dims[1] as u32),
        range_count: inputs.ranges.map_or(0, |ranges| ranges.dims[1] as u32),
        seqlen_q: q.dims[2] as u32,
        seqlen_k: problem.key_capacity as u32,
        max_seqlen_q: problem.queries as u32,
        head_dim: q.dims[3] as u32,
        head_dim_v: v.dims[3] as u32,
        key_lanes_shift: (problem
            .head_size
            .next_power_of_two()
            .max(DECODE_HEAD_SIZES[0])
            / ATTN_DECODE_ELEMENTS as usize)
            .ilog2(),
        window: problem.window.map(|reach| reach as u32),
        adjusts: adjusts.into(),
        score_scale: scale / softcap.unwrap_or(1.0),
        softcap: softcap.unwrap_or(0.0),
        exponent_scale: LOG2_E * if adjusts { 1.0 } else { scale },
        unweighted: if attention.nan_if_hidden {
            f32::NAN
        } else {
            0.0
        },
        precise: attention.precise.into(),
        ..AttentionArgs::default()
    }
}

fn score_mask(&Mask { values, fill }: &Mask<&View>, fills_zeros: bool) -> ScoreMask {
    let last = values.rank() - 1;
    ScoreMask {
        rows: heads(values),
        key_strides: [3, last].map(|dim| values.strides[dim] as u32),
        key_columns: FastDivmod::new(values.dims.get(4).map_or(1, |&size| size as u32)),
        dtype: values.dtype as u32,
        fill_type: fill.map_or(0, |fill| fill.dtype as u32),
        hides_zeros: (fills_zeros || fill.is_none()).into(),
        ..ScoreMask::default()
    }
}

pub(super) fn heads(view: &View) -> Heads {
    Heads {
        strides: wide(&view.strides),
        ..Heads::default()
    }
}
