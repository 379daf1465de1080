//! Lowering on a GPU, with tunings and limits that no real one has.

mod algorithms;
mod convolutions;
mod limits;
mod masks;
mod tiles;

use half::{bf16, f16};
use rocm_backend::{Buffer, Counters, DType, Device, Kind, Output, QuantType, Target, View};

/// A tensor that is still on the host, with the layout that an op will see it in.
struct Input {
    bytes: Vec<u8>,
    dtype: DType,
    dims: Vec<usize>,
    quant: Option<QuantType>,
    layout: Box<dyn Fn(View) -> View>,
}

/// Small whole numbers, so that sums are exact in any order.
fn number(at: usize) -> f64 {
    (at * at / 3 % 7) as f64 - 3.
}

fn count(dims: &[usize]) -> usize {
    dims.iter().product()
}

impl Input {
    fn new(bytes: Vec<u8>, dtype: DType, dims: &[usize]) -> Self {
        Self {
            bytes,
            dtype,
            dims: dims.into(),
            quant: None,
            layout: Box::new(|view| view),
        }
    }

    fn numbers(dims: &[usize]) -> Self {
        let bytes = (0..count(dims)).flat_map(|at| (number(at) as f32).to_le_bytes());
        Self::new(bytes.collect(), DType::F32, dims)
    }

    fn halves(dims: &[usize]) -> Self {
        let bytes = (0..count(dims)).flat_map(|at| f16::from_f64(number(at)).to_le_bytes());
        Self::new(bytes.collect(), DType::F16, dims)
    }

    fn bfloats(dims: &[usize]) -> Self {
        let bytes = (0..count(dims)).flat_map(|at| bf16::from_f64(number(at)).to_le_bytes());
        Self::new(bytes.collect(), DType::BF16, dims)
    }

    /// The same numbers in Q8_0, with a scale of 1.
    fn blocks(dims: &[usize]) -> Self {
        let block = |first: usize| {
            let weights = (first..first + 32).map(|at| number(at) as i8 as u8);
            f16::ONE.to_le_bytes().into_iter().chain(weights)
        };
        let bytes = Vec::from_iter((0..count(dims)).step_by(32).flat_map(block));
        let (k, outer) = dims.split_last().unwrap();
        Self {
            quant: Some(QuantType::Q8_0),
            ..Self::new(bytes, DType::U8, &[outer, &[k / 32 * 34]].concat())
        }
    }

    fn id(at: usize, limit: usize) -> usize {
        at * 7 % limit
    }

    fn ids(count: usize, limit: usize) -> Self {
        let bytes = (0..count).flat_map(|at| (Self::id(at, limit) as u32).to_le_bytes());
        Self::new(bytes.collect(), DType::U32, &[count])
    }

    fn seen(self, layout: impl Fn(View) -> View + 'static) -> Self {
        let layout = Box::new(layout);
        Self { layout, ..self }
    }

    fn upload(&self, device: &Device) -> Buffer {
        let uploaded = device.upload(&self.bytes).unwrap();
        let Some(quant) = self.quant else {
            return uploaded;
        };
        let planes = device.buffer(self.bytes.len());
        for (from, to) in quant.field_views(&uploaded, &planes, 0) {
            (device.submit(
                "load",
                &Kind::Copy,
                &[from.operand()],
                Output::New(to.operand()),
            ))
            .unwrap();
        }
        planes
    }
}

struct Outcome {
    values: Vec<f64>,
    launches: u64,
    blas_calls: u64,
    miopen_calls: u64,
}

/// The result has the type of the first input, if that is a half type, and otherwise f32.
fn run(tune: impl FnOnce(&mut Target), kind: Kind, inputs: &[Input], dims: &[usize]) -> Outcome {
    let device = Device::open_tuned(0, tune).unwrap();
    let buffers = Vec::from_iter(inputs.iter().map(|input| input.upload(&device)));
    let views = Vec::from_iter(inputs.iter().zip(&buffers).map(|(input, buffer)| {
        (input.layout)(View::contiguous(buffer, input.dtype, 0, &input.dims))
    }));
    let dtype = match inputs.first().map(|first| first.dtype) {
        Some(half @ (DType::F16 | DType::BF16)) => half,
        _ => DType::F32,
    };
    let (before, output) = (device.counters(), device.buffer(count(dims) * dtype.size()));
    let view = View::contiguous(&output, dtype, 0, dims);
    (device.submit(
        "test",
        &kind,
        &Vec::from_iter(views.iter().map(View::operand)),
        Output::New(view.operand()),
    ))
    .unwrap();

    let mut bytes = vec![0; output.bytes()];
    device.download(&output, 0, &mut bytes).unwrap();
    let value = |bytes: &[u8]| match *bytes {
        [low, high] if dtype == DType::BF16 => bf16::from_le_bytes([low, high]).to_f64(),
        [low, high] => f16::from_le_bytes([low, high]).to_f64(),
        _ => f32::from_le_bytes(bytes.try_into().unwrap()).into(),
    };
    let Counters {
        launches,
        blas_calls,
        miopen_calls,
        ..
    } = device.counters();
    Outcome {
        values: bytes.chunks(dtype.size()).map(value).collect(),
        launches: launches - before.launches,
        blas_calls,
        miopen_calls,
    }
}
