//! Drawing a token from logits.

use super::Address;

shared! {
    /// The radix select finds this many bits of a weight in each of its passes.
    const SAMPLE_DIGIT_BITS = 10;
    const SAMPLE_PASSES = 3;
    /// The sizes of what the launches leave for each other.
    const SAMPLE_TALLY_BYTES = 16;
    const SAMPLE_CUT_BYTES = 32;
    ---
    struct SampleArgs {
        token: Address,
        logits: Address,
        /// For each part of the logits: the highest, and a tally.
        peaks: Address,
        sums: Address,
        /// For each pass: a tally for each digit, and a cut.
        histograms: Address,
        cuts: Address,
        top_p: f64,
        /// Masses are integers, and this is that of the likeliest token.
        mass_of_highest: f32,
        top_k: u32,
        /// Uniformly random.
        draw: u32,
        count: u32,
        parts: u32,
        /// A multiple of `BLOCK`.
        part_size: u32,
        pass: u32,
        /// `SAMPLE_PASSES`, or zero if all tokens are kept.
        passes: u32,
    }
}
