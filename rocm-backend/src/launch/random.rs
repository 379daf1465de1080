//! Random numbers.

use super::Launcher;
use crate::{Random, Result, View};
use candle_kernels::hip::args::RandomArgs;
use candle_kernels::hip::table;

/// What one round of the generator gives.
const BYTES_A_THREAD: usize = 16;

impl Launcher<'_> {
    pub(super) fn random(
        &mut self,
        op: Random,
        seed: u64,
        draw: u64,
        parameters: [f64; 2],
        dst: &View,
    ) -> Result<()> {
        let args = RandomArgs {
            dst: dst.address()?,
            count: dst.count() as u64,
            seed,
            draw,
            parameters,
        };
        let threads = dst
            .count()
            .div_ceil(BYTES_A_THREAD / dst.dtype.accumulator().size());
        self.launch(&self.kernel(table::RANDOM, op, dst.dtype)?, threads, &args)
    }
}
