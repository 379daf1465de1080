//! RDNA3's WMMA and `v_dot2` are a little off, even on small whole numbers. This is no model of
//! their error. It only makes sure that nothing passes by relying on exact sums there.

use crate::config::CONFIG;
use crate::target::Family;

pub fn applies(family: Family) -> bool {
    family == Family::Rdna3 && CONFIG.checks
}

/// One step of f32 lower, for about half of all inputs.
#[inline(always)]
pub fn spoil(sum: f32, first_product: f64) -> f32 {
    let lower = sum
        .to_bits()
        .wrapping_add_signed(if sum < 0. { 1 } else { -1 });
    match first_product < 0. && sum.is_normal() {
        true => f32::from_bits(lower),
        false => sum,
    }
}
