//! The gradients that a backward pass has found so far. The first term of each is taken as it is,
//! in whatever layout, so that nothing is filled with zeros only to be added to.

use super::rule::keeps_graph;
use crate::{Error, Result, Tensor, TensorId};
use std::collections::{HashMap, HashSet};

/// It has an entry for each tensor that leads to a variable.
pub(crate) struct Sums {
    all: HashMap<TensorId, Sum>,
    unwanted: Sum,
}

#[derive(Default)]
pub(crate) struct Sum {
    total: Option<Tensor>,
    /// The gradients of slices, which are put together once all are known.
    slices: Vec<Slice>,
}

struct Slice {
    dim: usize,
    start: usize,
    grad: Tensor,
}

impl Sum {
    fn with(&mut self, next: impl FnOnce(Option<&Tensor>) -> Result<Tensor>) -> Result<Self> {
        let total = next(self.total.as_ref())?;
        Ok(Self {
            total: Some(if keeps_graph() { total } else { total.detach() }),
            slices: std::mem::take(&mut self.slices),
        })
    }

    pub fn add(&mut self, term: &Tensor) -> Result<Self> {
        self.with(|total| total.map_or_else(|| Ok(term.clone()), |total| total.add(term)))
    }

    pub fn sub(&mut self, term: &Tensor) -> Result<Self> {
        self.with(|total| total.map_or_else(|| term.neg(), |total| total.sub(term)))
    }

    /// For an op that adds to some elements of the gradient of `like`.
    pub fn update(
        &mut self,
        like: &Tensor,
        change: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Self> {
        self.with(|total| match total {
            Some(total) => change(&total.contiguous()?),
            None => change(&like.zeros_like()?),
        })
    }

    fn finish(mut self, like: &Tensor) -> Result<Option<Tensor>> {
        let mut slices = std::mem::take(&mut self.slices);
        slices.sort_by_key(|slice| (slice.dim, slice.start));
        // Each round takes slices along one dimension that do not overlap.
        while let Some(dim) = slices.first().map(|slice| slice.dim) {
            let mut end = 0;
            let apart = slices.extract_if(.., |slice| {
                let fits = slice.dim == dim && slice.start >= end;
                if fits {
                    end = slice.start + slice.grad.dims()[dim];
                }
                fits
            });
            self = self.add(&joined(apart.collect(), dim, like)?)?;
        }
        Ok(self.total)
    }
}

/// With zeros in the gaps. It is laid out as `like` is, so that the views which made that tensor
/// can be undone with no copy.
fn joined(slices: Vec<Slice>, dim: usize, like: &Tensor) -> Result<Tensor> {
    let mut order = Vec::from_iter(0..like.rank());
    if !like.stride().contains(&0) {
        order.sort_by_key(|&axis| std::cmp::Reverse(like.stride()[axis]));
    }
    let mut back = order.clone();
    back.sort_by_key(|&place| order[place]);

    let zeros = |length: usize| {
        let mut dims = like.dims().to_vec();
        dims[dim] = length;
        Tensor::zeros((), like.dtype(), like.device())?.broadcast_as(dims)
    };
    let (mut parts, mut end) = (Vec::new(), 0);
    for Slice { start, grad, .. } in slices {
        if start > end {
            parts.push(zeros(start - end)?);
        }
        end = start + grad.dim(dim)?;
        parts.push(grad);
    }
    if end < like.dim(dim)? {
        parts.push(zeros(like.dim(dim)? - end)?);
    }
    let parts = (parts.into_iter()).map(|part| part.permute(order.clone())?.contiguous());
    let whole = Tensor::cat(&parts.collect::<Result<Vec<_>>>()?, back[dim])?;
    whole.permute(back)
}

impl Sums {
    /// `nodes` are sorted, and `grad` is that of the first.
    pub fn new(nodes: &[&Tensor], grad: Tensor) -> Result<Self> {
        let mut all = HashMap::with_capacity(nodes.len());
        let mut total = Some(grad);
        for node in nodes {
            let (total, slices) = (total.take(), Vec::new());
            all.insert(node.id(), Sum { total, slices });
        }
        let unwanted = Sum::default();
        Ok(Self { all, unwanted })
    }

    pub fn wants(&self, tensor: &Tensor) -> bool {
        self.all.contains_key(&tensor.id())
    }

    /// What is added for a tensor that wants no gradient is forgotten.
    pub fn or_insert(&mut self, tensor: &Tensor) -> Result<&mut Sum> {
        self.unwanted = Sum::default();
        Ok(self.all.get_mut(&tensor.id()).unwrap_or(&mut self.unwanted))
    }

    /// The term is computed only if it is wanted.
    pub fn add(&mut self, tensor: &Tensor, term: impl FnOnce() -> Result<Tensor>) -> Result<()> {
        let Some(sum) = self.all.get_mut(&tensor.id()) else {
            return Ok(());
        };
        let term = term()?;
        // A custom op's `bwd` may give anything.
        term.same_shape_binary_op(tensor, "backward")?;
        if term.dtype() != tensor.dtype() {
            let (lhs, rhs, op) = (tensor.dtype(), term.dtype(), "backward");
            return Err(Error::DTypeMismatchBinaryOp { lhs, rhs, op }.bt());
        }
        *sum = sum.add(&term)?;
        Ok(())
    }

    pub fn add_slice(&mut self, tensor: &Tensor, dim: usize, start: usize, grad: Tensor) {
        if let Some(sum) = self.all.get_mut(&tensor.id()) {
            sum.slices.push(Slice { dim, start, grad });
        }
    }

    /// `None` if no op gave the node a gradient, as a custom op need not.
    pub fn remove(&mut self, node: &Tensor) -> Result<Option<Tensor>> {
        let sum = self.all.remove(&node.id()).unwrap_or_default();
        match sum.finish(node)? {
            // Only ROCm's ops take every layout.
            #[cfg(feature = "rocm")]
            Some(grad) if grad.device().is_rocm() => Ok(Some(grad)),
            grad => grad.map(|grad| grad.contiguous()).transpose(),
        }
    }

    /// Those of the variables among `nodes`: contiguous, and each in a storage of its own.
    pub fn finish(mut self, nodes: &[&Tensor]) -> Result<HashMap<TensorId, Tensor>> {
        let (mut found, mut storages) = (HashMap::new(), HashSet::new());
        for variable in nodes.iter().filter(|node| node.is_variable()) {
            let Some(grad) = self.remove(variable)? else {
                continue;
            };
            let is_own = grad.is_contiguous()
                && grad.layout().start_offset() == 0
                && storages.insert(grad.storage_key());
            let own = match is_own {
                true => grad,
                false => grad.force_contiguous()?,
            };
            found.insert(variable.id(), own);
        }
        Ok(found)
    }
}
