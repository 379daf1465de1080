//! Refuses the nodes on which an operator would panic.

use crate::onnx::NodeProto;
use candle::{bail, DType, Result, Tensor};

pub fn check<'a>(
    node: &NodeProto,
    input: impl Fn(usize) -> Option<Result<&'a Tensor>>,
) -> Result<()> {
    let (op, name, least) = (&*node.op_type, &node.name, least_inputs(&node.op_type));
    if node.input.len() < least || node.output.is_empty() {
        bail!("{op} '{name}' needs {least} inputs and an output")
    }
    for attribute in &node.attribute {
        let least = match &*attribute.name {
            "dilations" | "group" | "hidden_size" | "kernel_shape" | "num_outputs" | "strides" => 1,
            "pads" | "shape" | "split" => 0,
            _ => continue,
        };
        if attribute.i < 0 || attribute.ints.iter().any(|&size| size < least) {
            bail!("{op} '{name}': {} must be at least {least}", attribute.name)
        }
    }
    if let Some(sizes) = place_of_sizes(op).and_then(&input).transpose()? {
        let sizes = sizes
            .flatten_all()?
            .to_dtype(DType::I64)?
            .to_vec1::<i64>()?;
        if sizes.iter().any(|&size| size < 0) {
            bail!("{op} '{name}': negative sizes are not supported, and it has {sizes:?}")
        }
    }
    if matches!(op, "ScatterND" | "Slice") && input(1).transpose()?.is_some_and(|x| x.rank() == 0) {
        bail!("{op} '{name}': its second input must not be a scalar")
    }
    Ok(())
}

fn place_of_sizes(op: &str) -> Option<usize> {
    match op {
        "ConstantOfShape" => Some(0),
        "Expand" | "OneHot" | "Pad" | "Split" | "Tile" => Some(1),
        "Resize" => Some(3),
        _ => None,
    }
}

fn least_inputs(op: &str) -> usize {
    match op {
        "BatchNormalization" => 5,
        "LSTM" | "OneHot" | "RNN" | "Range" | "ScatterND" | "Slice" | "Where" => 3,
        "Add" | "And" | "Conv" | "CumSum" | "Div" | "Equal" | "Expand" | "Gather"
        | "GatherElements" | "Gemm" | "Greater" | "GreaterOrEqual" | "LayerNormalization"
        | "Less" | "LessOrEqual" | "MatMul" | "Mul" | "Or" | "PRelu" | "Pad" | "Pow"
        | "Reshape" | "Sub" | "Tile" | "Xor" => 2,
        "Concat" | "Constant" | "RandomNormal" | "RandomUniform" => 0,
        _ => 1,
    }
}
