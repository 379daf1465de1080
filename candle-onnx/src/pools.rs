//! What the two pools share.

use candle::{bail, Result, Tensor};

/// Candle's pools leave out a last window that overhangs the image.
pub fn check(x: &Tensor, window: &[i64], steps: Option<&[i64]>, rounds_up: bool) -> Result<()> {
    let axes = x
        .dims()
        .iter()
        .skip(2)
        .zip(window)
        .zip(steps.unwrap_or_default());
    for ((&size, &window), &step) in axes {
        if rounds_up && (size as i64).saturating_sub(window).checked_rem(step) != Some(0) {
            bail!("a pool with ceil_mode whose last window overhangs is not supported")
        }
    }
    Ok(())
}
