//! Upstream's tests, which pin the CPU's bits. With `rocm`, the GPU is held to the CPU in each.

extern crate candle_onnx as real;
// So that they call the `simple_eval` below.
extern crate self as candle_onnx;

use candle::{DType, Device, Result, Tensor};
pub use real::onnx;
use std::collections::HashMap;

type Values = HashMap<String, Tensor>;

pub fn simple_eval(model: &onnx::ModelProto, inputs: Values) -> Result<Values> {
    let on_cpu = real::simple_eval(model, inputs.clone())?;
    if !cfg!(feature = "rocm") {
        return Ok(on_cpu);
    }
    let outputs = real::Session::new(model.clone(), &Device::new_rocm(0)?)?.run(inputs)?;
    let mut nodes = model.graph.iter().flat_map(|graph| &graph.node);
    if nodes.any(|node| node.op_type.starts_with("Random")) {
        return Ok(outputs);
    }
    let numbers = |x: &Tensor| x.flatten_all()?.to_dtype(DType::F64)?.to_vec1::<f64>();
    for (name, expected) in &on_cpu {
        let found = &outputs[name];
        assert!(found.device().is_rocm(), "{name} left the GPU");
        assert_eq!(
            (found.dims(), found.dtype()),
            (expected.dims(), expected.dtype())
        );
        for (a, b) in numbers(found)?.into_iter().zip(numbers(expected)?) {
            let is_near = (a - b).abs() <= 1e-6 * b.abs().max(1.);
            assert!(
                is_near || a == b || (a.is_nan() && b.is_nan()),
                "{a} for {b} in {name}"
            );
        }
    }
    Ok(on_cpu)
}

include!(concat!(env!("OUT_DIR"), "/upstream/tests.rs"));
