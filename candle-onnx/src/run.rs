//! What one evaluation knows besides its values: the device, the weights, and the operator set.

use crate::onnx::{GraphProto, ModelProto, NodeProto, TensorProto};
use crate::placement::{enlarges, is_parameter, is_small};
use candle::{Device, Result, Tensor};
use std::collections::{HashMap, HashSet};

pub type Values = HashMap<String, Tensor>;

/// A tensor of the model's file. A small one is on the host too.
pub struct Constant {
    value: Tensor,
    on_device: Tensor,
}

/// One for each of [`stored_tensors`]. It is `None` if the tensor cannot be read, which is an error
/// only once it is needed.
pub type Weights = Vec<Option<Constant>>;

/// The tensors of a graph and of those within it.
pub fn stored_tensors(graph: &GraphProto) -> Vec<&TensorProto> {
    let mut all = Vec::from_iter(&graph.initializer);
    for attribute in graph.node.iter().flat_map(|node| &node.attribute) {
        all.extend(&attribute.t);
        all.extend(attribute.g.iter().flat_map(stored_tensors));
    }
    all
}

pub fn upload(
    graph: &GraphProto,
    device: &Device,
    read: fn(&TensorProto, &str) -> Result<Tensor>,
) -> Result<Weights> {
    let constant = |tensor: Tensor| {
        let on_device = tensor.to_device(device)?;
        let value = match is_small(tensor.elem_count()) {
            true => tensor,
            false => on_device.clone(),
        };
        Ok(Constant { value, on_device })
    };
    let tensors = stored_tensors(graph).into_iter();
    (tensors.map(|stored| read(stored, "").ok().map(constant).transpose())).collect()
}

pub struct Run<'a> {
    pub device: &'a Device,
    /// The version of ONNX's own operators.
    pub opset: i64,
    constants: HashMap<*const TensorProto, &'a Tensor>,
    /// The copies on the device of the constants that are on the host.
    copies: HashMap<candle::TensorId, &'a Tensor>,
}

impl<'a> Run<'a> {
    pub fn new(model: &ModelProto, weights: &'a Weights, device: &'a Device) -> Self {
        let stored = model.graph.iter().flat_map(stored_tensors);
        let (mut constants, mut copies) = (HashMap::new(), HashMap::new());
        for (stored, constant) in stored.zip(weights) {
            if let Some(Constant { value, on_device }) = constant {
                constants.insert(stored as *const _, value);
                copies.insert(value.id(), on_device);
            }
        }
        let mut sets = model.opset_import.iter();
        let own = sets.find(|set| ["", "ai.onnx"].contains(&&*set.domain));
        Self {
            device,
            opset: own.map_or(i64::MAX, |set| set.version),
            constants,
            copies,
        }
    }

    pub fn constant(&self, stored: &TensorProto) -> Option<Tensor> {
        self.constants.get(&(stored as *const _)).copied().cloned()
    }

    fn on_device(&self, tensor: &Tensor) -> Result<Tensor> {
        match self.copies.get(&tensor.id()) {
            Some(&copy) => Ok(copy.clone()),
            None => tensor.to_device(self.device),
        }
    }

    /// An output may be a view of a weight, and its owner may write to it.
    pub fn unshared(&self, output: &Tensor) -> Result<Tensor> {
        output.to_device(self.device)?.force_contiguous()
    }

    /// Where to make a tensor of these sizes.
    pub fn home(&self, dims: &[usize]) -> &Device {
        let elements = dims.iter().fold(1usize, |n, &dim| n.saturating_mul(dim));
        match is_small(elements) {
            true => &Device::Cpu,
            false => self.device,
        }
    }

    /// The node's inputs, each where the op needs it. Those that `values` lacks are left out.
    pub fn operands(&self, node: &NodeProto, values: &Values) -> Result<Values> {
        let op = &*node.op_type;
        let inputs = node.input.iter().enumerate();
        let inputs = inputs.filter_map(|(at, name)| Some((at, name, values.get(name)?)));
        let (parameters, data): (Vec<_>, Vec<_>) =
            inputs.partition(|&(at, _, input)| is_parameter(op, at, input));
        let stays = |input: &Tensor| input.device().is_cpu() && is_small(input.elem_count());
        let is_on_host = !enlarges(op) && data.iter().all(|(_, _, input)| stays(input));
        let mut operands = Values::new();
        for (_, name, input) in parameters {
            operands.insert(name.clone(), input.clone());
        }
        for (_, name, input) in data {
            let placed = match is_on_host {
                true => input.clone(),
                false => self.on_device(input)?,
            };
            operands.insert(name.clone(), placed);
        }
        Ok(operands)
    }
}

/// For each node, the values that the graph's nodes made and that nothing needs once it has its
/// operands. Dropping them frees their memory, and lets a GPU fuse their ops.
pub fn last_uses(graph: &GraphProto) -> Vec<Vec<&str>> {
    let made = graph.node.iter().flat_map(|node| &node.output);
    let mut unread: HashSet<&str> = made.map(String::as_str).collect();
    let inner = graph
        .node
        .iter()
        .flat_map(inner_graphs)
        .flat_map(names_read);
    for name in inner.chain(graph.output.iter().map(|output| &*output.name)) {
        unread.remove(name);
    }
    let mut uses = vec![Vec::new(); graph.node.len()];
    for (node, last) in graph.node.iter().zip(&mut uses).rev() {
        let inputs = node.input.iter().map(String::as_str);
        last.extend(inputs.filter(|name| unread.remove(name)));
    }
    uses
}

fn inner_graphs(node: &NodeProto) -> impl Iterator<Item = &GraphProto> {
    node.attribute.iter().flat_map(|attribute| &attribute.g)
}

fn names_read(graph: &GraphProto) -> Vec<&str> {
    let mut names = Vec::from_iter(graph.output.iter().map(|output| &*output.name));
    for node in &graph.node {
        names.extend(node.input.iter().map(String::as_str));
        names.extend(inner_graphs(node).flat_map(names_read));
    }
    names
}
