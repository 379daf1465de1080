//! Random numbers.

use super::launcher::{Launcher, View};
use crate::error::Result;
use crate::ir::{Random, Scalar};
use candle_kernels::hip::args::RandomArgs;
use candle_kernels::hip::table;

/// What one round of the generator gives.
const BYTES_PER_THREAD: usize = 16;

impl Launcher<'_> {
    pub(super) fn random(
        &mut self,
        op: Random,
        seed: Scalar,
        draw: Scalar,
        parameters: [Scalar; 2],
        dst: &View,
    ) -> Result<()> {
        let args = RandomArgs {
            dst: dst.address(),
            count: dst.count() as u64,
            seed: seed.bits(),
            draw: draw.bits(),
            parameters: parameters.map(Scalar::to_f64),
        };
        let threads = dst
            .count()
            .div_ceil(BYTES_PER_THREAD / dst.dtype.accumulator().size());
        self.launch(&self.kernel(table::RANDOM, op, dst.dtype)?, threads, &args)
    }
}
