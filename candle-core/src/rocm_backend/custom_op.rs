//! Hooks that tell the backend what Candle knows of a storage's role, so that failures reach the
//! right results.

use super::storage::RocmStorage;
use crate::{Result, Shape, Storage};
use rocm_backend::CustomOpScope;

/// Runs a custom op on `inputs`. Its result fails if anything that it lent to a kernel does.
#[inline]
pub fn custom_op<const N: usize>(
    inputs: [&RocmStorage; N],
    forward: impl FnOnce() -> Result<(RocmStorage, Shape)>,
) -> Result<(Storage, Shape)> {
    let scope = CustomOpScope::enter(
        inputs[0].device.backend(),
        inputs.map(|input| &input.buffer),
    );
    let (output, shape) = forward()?;
    scope.finish(output.device.backend(), &output.buffer);
    Ok((Storage::Rocm(output), shape))
}

/// The same for one that updates `target`, which it may have done before it gives an error.
pub fn inplace_custom_op(
    target: &mut RocmStorage,
    forward: impl FnOnce(&mut RocmStorage) -> Result<()>,
) -> Result<()> {
    let scope = CustomOpScope::enter(target.device.backend(), []);
    let outcome = forward(target);
    scope.finish(target.device.backend(), &target.buffer);
    outcome
}

/// A tensor's storage is about to be written in place.
pub fn mark_updated<S: std::ops::DerefMut<Target = Storage>>(mut storage: S) -> S {
    if let Storage::Rocm(storage) = &mut *storage {
        storage.is_in_tensor = true;
    }
    storage
}
