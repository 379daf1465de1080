//! The ways in which operators name their axes.

use crate::onnx::NodeProto;
use candle::{bail, Result, Tensor};

/// Whole numbers that older operator sets give as an attribute, and newer ones as the second input.
pub fn list(node: &NodeProto, name: &str, input: Option<&Tensor>) -> Result<Option<Vec<i64>>> {
    let attribute = node.attribute.iter().find(|one| one.name == name);
    match input {
        Some(input) => input.flatten_all()?.to_vec1().map(Some),
        None => Ok(attribute.map(|attribute| attribute.ints.clone())),
    }
}

/// The axes of a reduction. With none named, it takes them all, unless it is told to take none.
pub fn reduced(node: &NodeProto, x: &Tensor, axes: Option<&Tensor>) -> Result<Vec<usize>> {
    let named = list(node, "axes", axes)?.unwrap_or_default();
    let mut attributes = node.attribute.iter();
    if named.is_empty() && !attributes.any(|one| one.name == "noop_with_empty_axes" && one.i == 1) {
        return Ok((0..x.rank()).collect());
    }
    named.iter().map(|&axis| x.normalize_axis(axis)).collect()
}

/// The axes count in the result.
pub fn unsqueeze(x: &Tensor, axes: &[i64]) -> Result<Tensor> {
    let rank = (x.rank() + axes.len()) as i64;
    if axes.iter().any(|axis| !(-rank..rank).contains(axis)) {
        bail!("Unsqueeze: the axes {axes:?} do not fit a result of rank {rank}")
    }
    let mut axes = Vec::from_iter(axes.iter().map(|axis| axis.rem_euclid(rank) as usize));
    axes.sort_unstable();
    axes.iter()
        .try_fold(x.clone(), |x, &axis| x.unsqueeze(axis))
}

/// A place between two axes. A negative one counts from the end.
pub fn boundary(x: &Tensor, place: i64) -> usize {
    let rank = x.rank() as i64;
    (if place < 0 { place + rank } else { place }).clamp(0, rank) as usize
}
