//! Attention: picks the kernel, and how many ways to split the keys.

use super::{wide, Kernel, Launcher};
use crate::op::MAX_POSITIONS;
use crate::view::address_of;
use crate::{Attention, AttentionInputs, DType, Error, Operation, Result, View};
use candle_kernels::hip::args::{
    AttentionArgs, FastDivmod, FastDivmod64, Heads, ATTN_DECODE_BLOCK, ATTN_DECODE_ELEMENTS,
    BASE_HEAD_DIM, BLOCK, MAX_HEAD_DIM_PER_WAVE, SPLIT_KV_WAVES,
};
use candle_kernels::hip::table::{self, AttnCombine, AttnDecode, AttnPrefill, AttnSplitKv};
use std::f32::consts::LOG2_E;

/// The rows of a matrix tile.
const TILE: usize = 16;
/// With fewer keys, in all or for each row, partial results cost more than they save.
const LEAST_KEYS_A_SPLIT: usize = 128;
const LEAST_KEYS_A_ROW: usize = 16;

/// A lone query's key lies along 8 to 32 lanes.
const LONE_HEAD_SIZES: [usize; 2] = [
    8 * ATTN_DECODE_ELEMENTS as usize,
    32 * ATTN_DECODE_ELEMENTS as usize,
];
/// Each head of a group reads the keys again, which beyond this many costs more than tiles do.
const MOST_KEYS_REREAD: usize = 4096;
/// With fewer keys, the launch that merges the splits costs more than they save.
const LEAST_KEYS_A_LONE_SPLIT: usize = 256;

/// The work of one sequence and key head. A row is a query of one head.
struct Work {
    rows: usize,
    keys: usize,
    head_size: usize,
    /// Of such pieces of work.
    count: usize,
}

/// The host's side of `Plan` in the kernels.
struct Plan {
    kernel: Kernel<AttentionArgs>,
    threads: u32,
    row_tiles: usize,
    splits: usize,
    /// Partial results that a block leaves for each row.
    shares: usize,
}

impl Launcher<'_> {
    pub(super) fn attend(
        &mut self,
        attention: Attention,
        inputs: AttentionInputs<&View>,
        dst: &View,
    ) -> Result<()> {
        let mut packed = |view| {
            let usable = View::is_packed(view);
            self.copy_unless(usable || view.count() == 0, view)
        };
        let (q, k, v) = (packed(inputs.q)?, packed(inputs.k)?, packed(inputs.v)?);
        let mut dense = |view: Option<_>| view.map(|view| self.contiguous(view)).transpose();
        let query_starts = dense(inputs.starts.map(|starts| starts[0]))?;
        let key_starts = dense(inputs.starts.map(|starts| starts[1]))?;
        let (slopes, ranges) = (dense(inputs.slopes)?, dense(inputs.ranges)?);
        let pages = dense(inputs.pages)?;
        let small_offsets = |mask: &View| mask.strides[3].saturating_mul(mask.dims[3]) < 1 << 32;
        let mask = (inputs.mask)
            .map(|mask| self.copy_unless(small_offsets(mask), mask))
            .transpose()?;

        let page_columns = pages.as_ref().map(|pages| pages.dims[1]);
        let key_count = k.dims[2]
            .saturating_mul(page_columns.unwrap_or(1))
            .min(MAX_POSITIONS);
        let (sequences, [queries, keys]) = match &query_starts {
            Some(starts) => (starts.dims[0] - 1, attention.longest),
            None => (q.dims[0], [usize::MAX; 2]),
        };
        let queries = queries.min(q.dims[2]);
        let window = (attention.window).map(|reach| reach.unwrap_or(usize::MAX).min(MAX_POSITIONS));
        let (group, size) = (q.dims[1] / k.dims[1], v.dims[3]);
        let work = Work {
            rows: queries * group,
            keys: keys.min(key_count).min(window[0] + window[1] + queries),
            head_size: size.max(q.dims[3]),
            count: sequences * k.dims[1],
        };
        let is_plain = attention.cap.is_none()
            && slopes.is_none()
            && query_starts.is_none()
            && window[0] >= key_count;
        let suits_lone = queries == 1
            && work.head_size <= LONE_HEAD_SIZES[1]
            && (group == 1 || work.keys * group <= MOST_KEYS_REREAD);
        let plan = match is_plain && suits_lone {
            true => self.plan_lone(&work, dst.dtype)?,
            false => self.plan(&work, dst.dtype)?,
        };

        let (rows, parts) = (dst.count() / size, plan.splits * plan.shares);
        let scratch = |width| (parts > 1).then(|| self.scratch(DType::F32, &[rows, parts, width]));
        let (partials, softmaxes) = (scratch(size), scratch(2));
        if query_starts.is_some() {
            // Rows that no sequence covers come out as zeros.
            self.fill(0, softmaxes.as_ref().unwrap_or(dst))?;
        }

        // Scaling can wait for the exponent if it keeps the order of scores, and nothing is added.
        let adjusts =
            attention.cap.is_some() || slopes.is_some() || mask.is_some() || attention.scale <= 0.0;
        let mut dst_rows = heads(dst)?;
        dst_rows.strides = dst_rows.strides.map(|stride| stride / size as u64);
        let args = AttentionArgs {
            dst: dst_rows,
            queries: heads(&q)?,
            keys: heads(&k)?,
            values: heads(&v)?,
            mask: mask.as_deref().map_or(Ok(Heads::default()), heads)?,
            fill: address_of(inputs.fill)?,
            alibi_slopes: address_of(slopes.as_deref())?,
            cu_seqlens_q: address_of(query_starts.as_deref())?,
            cu_seqlens_k: address_of(key_starts.as_deref())?,
            block_table: address_of(pages.as_deref())?,
            ranges: address_of(ranges.as_deref())?,
            fault: self.fault,
            partials: address_of(partials.as_ref())?,
            softmaxes: address_of(softmaxes.as_ref())?,
            row_tiles: FastDivmod64::new(plan.row_tiles),
            key_heads: FastDivmod64::new(k.dims[1]),
            splits: FastDivmod64::new(plan.splits),
            gqa_ratio: FastDivmod::new(group as u32),
            page_size: FastDivmod::new(k.dims[2] as u32),
            page_count: k.dims[0] as u32,
            block_table_stride: page_columns.unwrap_or(0) as u32,
            range_count: ranges.as_ref().map_or(0, |ranges| ranges.dims[1] as u32),
            seqlen_q: q.dims[2] as u32,
            seqlen_k: key_count as u32,
            max_seqlen_q: queries as u32,
            head_dim: q.dims[3] as u32,
            head_dim_v: size as u32,
            parts: parts as u32,
            merge_lanes_shift: (size / 4).next_power_of_two().ilog2(),
            key_lanes_shift: (work.head_size.next_power_of_two().max(LONE_HEAD_SIZES[0])
                / ATTN_DECODE_ELEMENTS as usize)
                .ilog2(),
            window: window.map(|reach| reach as u32),
            mask_type: mask.as_ref().map_or(0, |mask| mask.dtype as u32),
            fill_type: inputs.fill.map_or(0, |fill| fill.dtype as u32),
            mask_key_stride: mask.as_ref().map_or(0, |mask| mask.strides[3] as u32),
            adjusts: adjusts.into(),
            score_scale: attention.scale / attention.cap.unwrap_or(1.0),
            softcap: attention.cap.unwrap_or(0.0),
            exponent_scale: LOG2_E * if adjusts { 1.0 } else { attention.scale },
            unweighted: if attention.nan_if_hidden {
                f32::NAN
            } else {
                0.0
            },
            precise: attention.precise.into(),
        };
        let blocks = (work.count.checked_mul(plan.row_tiles * plan.splits))
            .ok_or_else(|| Error::invalid(self.op_name, "`q` is too large"))?;
        self.launch_blocks(&plan.kernel, blocks, plan.threads as usize, &args)?;
        if parts > 1 {
            let merge = self.kernel(table::ATTN_COMBINE, AttnCombine::Parts, dst.dtype)?;
            self.launch_blocks(&merge, rows, BLOCK as usize, &args)?;
        }
        Ok(())
    }

    fn plan_lone(&self, work: &Work, dtype: DType) -> Result<Plan> {
        let splits = self.gpu.info.compute_units / work.count.saturating_mul(work.rows);
        Ok(Plan {
            kernel: self.kernel(table::ATTN_DECODE, AttnDecode::Query, dtype)?,
            threads: ATTN_DECODE_BLOCK,
            row_tiles: work.rows,
            splits: splits.min(work.keys / LEAST_KEYS_A_LONE_SPLIT).max(1),
            shares: 1,
        })
    }

    fn plan(&self, work: &Work, dtype: DType) -> Result<Plan> {
        let narrowest = BASE_HEAD_DIM as usize;
        let head_size = work.head_size.next_power_of_two().max(narrowest);
        let bucket = (head_size / narrowest).ilog2() as usize;
        let widths = head_size.div_ceil(MAX_HEAD_DIM_PER_WAVE as usize);
        let block_rows = BLOCK as usize / self.gpu.info.wave_size * TILE / widths;

        let shares = SPLIT_KV_WAVES as usize / widths;
        let has_few_rows = work.rows <= block_rows / shares
            && work.keys >= LEAST_KEYS_A_SPLIT.max(work.rows * LEAST_KEYS_A_ROW);
        let (kernel, shares) = match AttnSplitKv::ALL.get(bucket) {
            Some(&few) if has_few_rows => (self.kernel(table::ATTN_SPLIT_KV, few, dtype)?, shares),
            _ => {
                // Without matrix cores, padding a small head costs as much as the head.
                let is_small = dtype == DType::F32 && work.head_size <= narrowest / 2;
                let many = AttnPrefill::ALL[bucket + usize::from(!is_small)];
                (self.kernel(table::ATTN_PREFILL, many, dtype)?, 1)
            }
        };
        // Never none, because it takes a block to find a sequence longer than was promised.
        let row_tiles = work.rows.div_ceil(block_rows / shares).max(1);
        // Splitting aims to fill the GPU once. With wide heads a block fills a compute unit.
        let is_wide = widths > 2 || (has_few_rows && head_size > narrowest);
        let wanted = self.gpu.info.compute_units * if is_wide { 1 } else { 2 };
        // f32 has no matrix cores here, so each key takes longer.
        let least_keys = LEAST_KEYS_A_SPLIT / if dtype == DType::F32 { 2 } else { 1 };
        let splits = wanted / work.count.saturating_mul(row_tiles);
        Ok(Plan {
            kernel,
            threads: BLOCK,
            row_tiles,
            splits: splits.min(work.keys / least_keys).max(1),
            shares,
        })
    }
}

fn heads(view: &View) -> Result<Heads> {
    Ok(Heads {
        data: view.address()?,
        strides: wide(&view.strides),
    })
}
