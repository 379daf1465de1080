//! Candle prints a tensor that it cannot read as if it were empty. These give the reason to print.

use super::held::Held;
use crate::Tensor;
use rocm_backend::Error;

/// It waits for the tensor.
pub fn failure_of(tensor: &Tensor) -> Option<Error> {
    let storage = Held::of(tensor)?.storage;
    let outcome = (storage.device.backend()).download(&storage.buffer, 0, &mut []);
    outcome.err()
}

/// `Debug` reads only short vectors, and must not wait for others.
pub fn failure_in_debug(tensor: &Tensor) -> Option<Error> {
    matches!(tensor.dims(), [] | [..10]).then(|| failure_of(tensor))?
}
