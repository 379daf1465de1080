//! A tensor's storage, held for as long as an op's view of it is needed.

use super::storage::RocmStorage;
use crate::{DType, Layout, Result, Storage, Tensor};
use parking_lot::{MappedRwLockReadGuard, RwLockReadGuard};
use rocm_backend::{Kind, Operand};

pub struct Held<'a> {
    pub storage: MappedRwLockReadGuard<'a, RocmStorage>,
    pub layout: &'a Layout,
}

impl<'a> Held<'a> {
    /// `None` if the tensor is not on ROCm.
    pub fn of(tensor: &'a Tensor) -> Option<Self> {
        let (storage, layout) = (tensor.storage(), tensor.layout());
        let storage = RwLockReadGuard::try_map(storage, |storage| match storage {
            Storage::Rocm(storage) => Some(storage),
            _ => None,
        });
        storage.ok().map(|storage| Self { storage, layout })
    }

    /// `name` is the op's, for errors.
    pub fn new(tensor: &'a Tensor, name: &str) -> Result<Self> {
        let location = || tensor.device().location();
        match Self::of(tensor) {
            Some(held) => Ok(held),
            None => crate::bail!("{name}: a tensor is on {:?}, and not on ROCm", location()),
        }
    }

    pub fn operand(&self, name: &'static str) -> Result<Operand<'_>> {
        self.storage.operand(self.layout, name)
    }
}

/// An op on one tensor or more, whose result has no graph.
pub fn produce(
    name: &'static str,
    kind: &Kind,
    inputs: &[&Tensor],
    dtype: DType,
    dims: &[usize],
) -> Result<Tensor> {
    let held = inputs.iter().map(|input| Held::new(input, name));
    let held = held.collect::<Result<Vec<_>>>()?;
    let operands = held.iter().map(|held| held.operand(name));
    let operands = operands.collect::<Result<Vec<_>>>()?;
    let result = (held[0].storage.device).produce(name, kind, &operands, dtype, dims)?;
    Ok((Storage::Rocm(result), dims).into())
}
