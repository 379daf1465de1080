//! Drawing a token from logits.

use super::launcher::{Launcher, View};
use crate::error::Result;
use crate::ir::{DType, Sampling};
use candle_kernels::hip::args::{
    SampleArgs, BLOCK, SAMPLE_CUT_BYTES, SAMPLE_DIGIT_BITS, SAMPLE_PASSES, SAMPLE_TALLY_BYTES,
};
use candle_kernels::hip::table::{self, SampleStep};

const THREADS: usize = BLOCK as usize;
/// Each block adds a whole histogram to the others', which fewer logits would not be worth.
const MIN_PART: usize = 4 * THREADS;
/// Twice the sum of all masses stays below this power of two.
const MASS_BITS: u32 = 62;

impl Launcher<'_> {
    pub(super) fn sample(&mut self, how: Sampling, logits: &View, token: &View) -> Result<()> {
        let (logits, count) = (self.contiguous(logits)?, logits.count());
        let part_size = (count.div_ceil(THREADS).max(MIN_PART)).next_multiple_of(THREADS);
        let (parts, top_p) = (count.div_ceil(part_size), how.top_p.to_f64());
        let (has_top_p, has_top_k) = (0. < top_p && top_p < 1., how.top_k < count);
        let mut room = |count: usize, bytes: u32| -> Result<_> {
            Ok(self.scratch(DType::U8, &[count, bytes as usize])?.address())
        };
        let all_passes = SAMPLE_PASSES as usize;
        let mut args = SampleArgs {
            token: token.address(),
            logits: logits.address(),
            peaks: room(parts, size_of::<f32>() as u32)?,
            sums: room(parts, SAMPLE_TALLY_BYTES)?,
            histograms: room(all_passes << SAMPLE_DIGIT_BITS, SAMPLE_TALLY_BYTES)?,
            cuts: room(all_passes, SAMPLE_CUT_BYTES)?,
            top_p: if has_top_p { top_p } else { 2. },
            mass_of_highest: (1u64 << (MASS_BITS - 2 - count.ilog2())) as f32,
            top_k: how.top_k.min(count) as u32,
            draw: how.draw.bits() as u32,
            count: count as u32,
            parts: parts as u32,
            part_size: part_size as u32,
            pass: 0,
            passes: if has_top_p || has_top_k {
                SAMPLE_PASSES
            } else {
                0
            },
        };
        let mut launch = |step, blocks, args: &SampleArgs| {
            let kernel = self.kernel(table::SAMPLE, step, DType::F32)?;
            self.launch_blocks(&kernel, blocks, THREADS, args)
        };
        launch(SampleStep::Peaks, parts, &args)?;
        while args.pass < args.passes {
            launch(SampleStep::Digits, parts, &args)?;
            args.pass += 1;
        }
        launch(SampleStep::Sums, parts, &args)?;
        launch(SampleStep::Draw, 1, &args)
    }
}
