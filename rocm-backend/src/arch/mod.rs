//! What a target's hardware does differently from the others'.

/// Whether the matrix cores take subnormal halves for zero.
pub fn flushes_subnormal_halves(target: &str) -> bool {
    target == "gfx90a"
}
