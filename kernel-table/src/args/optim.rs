//! Optimizers' steps.

use super::Address;

shared! {
    /// The most variables that share a launch: a power of two.
    const MAX_OPTIMIZER_JOBS = 32;
    ---
    /// All are contiguous and aligned. Only variables in half types have remainders.
    struct OptimizerJob {
        values: Address,
        gradients: Address,
        moments: [Address; 2],
        remainders: Address,
        count: u64,
        /// Past all blocks, if the job is unused.
        first_block: u64,
    }

    /// Scalars are the bits of values of the moments' type. Pairs are for the two moments.
    struct OptimizerArgs {
        rate: u64,
        /// What weight decay leaves of a value.
        decay: u64,
        epsilon: u64,
        betas: [u64; 2],
        /// One less each beta.
        shares: [u64; 2],
        corrections: [u64; 2],
        jobs: [OptimizerJob; 32],
    }
}
