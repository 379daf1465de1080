//! Where a model's weights and values lie. `make test-ecosystem` holds operators to onnxruntime.

use anyhow::Result;
use candle::{Device, Tensor};
use candle_onnx::onnx::tensor_proto::DataType;
use candle_onnx::onnx::{GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto};
use candle_onnx::{release_weights, simple_eval, Session};
use std::collections::HashMap;

const SIZE: usize = 512;
const WEIGHT_BYTES: usize = 4 * SIZE * SIZE;

/// `y = reshape(x · w, shape(x))`, where each element of `w` is `weight`.
fn model(weight: f32) -> ModelProto {
    let node = |op: &str, inputs: &[&str], output: &str| NodeProto {
        op_type: op.into(),
        input: inputs.iter().map(|&name| name.into()).collect(),
        output: vec![output.into()],
        ..Default::default()
    };
    let graph = GraphProto {
        node: vec![
            node("MatMul", &["x", "w"], "product"),
            node("Shape", &["x"], "shape"),
            node("Reshape", &["product", "shape"], "y"),
        ],
        initializer: vec![TensorProto {
            name: "w".into(),
            dims: vec![SIZE as i64; 2],
            data_type: DataType::Float as i32,
            float_data: vec![weight; SIZE * SIZE],
            ..Default::default()
        }],
        output: vec![ValueInfoProto {
            name: "y".into(),
            ..Default::default()
        }],
        ..Default::default()
    };
    ModelProto {
        graph: Some(graph),
        ..Default::default()
    }
}

fn ones(device: &Device) -> Result<HashMap<String, Tensor>> {
    Ok([("x".into(), Tensor::new(&[[1f32; SIZE]], device)?)].into())
}

fn weight_seen(outputs: HashMap<String, Tensor>) -> Result<f32> {
    assert!(outputs["y"].device().is_rocm());
    Ok(outputs["y"].to_vec2::<f32>()?[0][0] / SIZE as f32)
}

/// Memory is counted for the whole process, so this is one test.
#[test]
fn weights_are_uploaded_once_and_can_be_freed() -> Result<()> {
    let device = Device::cuda_if_available(0)?;
    let gpu = device.as_rocm_device()?;
    gpu.set_exact_allocation(true);
    let copies = || gpu.memory_use().live / WEIGHT_BYTES;
    let allocations_of = |model: &ModelProto, weight| -> Result<u64> {
        let before = gpu.counters().driver_allocations;
        assert_eq!(weight_seen(simple_eval(model, ones(&device)?)?)?, weight);
        Ok(gpu.counters().driver_allocations - before)
    };
    let mut edited = model(2.);
    allocations_of(&edited, 2.)?;
    let warm = allocations_of(&edited, 2.)?;
    assert_eq!(copies(), 1);

    edited.graph.as_mut().unwrap().initializer[0]
        .float_data
        .fill(3.);
    assert_eq!(allocations_of(&edited, 3.)?, warm + 1);
    assert_eq!(allocations_of(&model(2.), 2.)?, warm);
    for weight in [4., 5., 6., 7.] {
        allocations_of(&model(weight), weight)?;
    }
    assert_eq!(copies(), 4);
    release_weights();
    assert_eq!(copies(), 0);

    let session = Session::new(edited, &device)?;
    for input in [&device, &Device::Cpu] {
        assert_eq!(weight_seen(session.run(ones(input)?)?)?, 3.);
        assert_eq!(copies(), 1);
    }
    drop(session);
    assert_eq!(copies(), 0);
    Ok(())
}

#[test]
fn a_node_that_lacks_an_input_is_an_error() -> Result<()> {
    let mut model = model(1.);
    model.graph.as_mut().unwrap().node[0].input.pop();
    let error = simple_eval(&model, ones(&Device::Cpu)?).unwrap_err();
    assert!(error.to_string().contains("needs 2 inputs"), "{error}");
    Ok(())
}

#[test]
fn sizes_that_make_no_sense_are_an_error() -> Result<()> {
    let (negative, scalar) = (
        Tensor::new(&[-1i64], &Device::Cpu)?,
        Tensor::new(0i64, &Device::Cpu)?,
    );
    for (op, input, says) in [
        ("ConstantOfShape", &negative, "negative sizes"),
        ("OneHot", &negative, "negative sizes"),
        ("Expand", &negative, "negative sizes"),
        ("Slice", &scalar, "must not be a scalar"),
        ("ScatterND", &scalar, "must not be a scalar"),
    ] {
        let mut model = model(1.);
        let node = &mut model.graph.as_mut().unwrap().node[0];
        (node.op_type, node.input) = (op.into(), vec!["x".into(); 3]);
        let error = simple_eval(&model, [("x".into(), input.clone())].into()).unwrap_err();
        assert!(error.to_string().contains(says), "{error}");
    }
    Ok(())
}
