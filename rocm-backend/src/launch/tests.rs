//! Work that is cut into parts gives what it gives whole. Lowered limits stand in for tensors
//! too large to test. These need a GPU: run them under `cargo xtask sim`.

use super::Limits;
use crate::{
    Binary, Buffer, Convolution, DType, Device, Error, Format, Indexing, Kind, Op, Reduction,
    Unary, View,
};

const LOW: Limits = Limits {
    piece: 1000,
    threads: 1024,
    scratch_bytes: 8 << 10,
    gemm_side: 24,
    gemm_bytes: 1 << 20,
    gemm_batch: 2,
    use_blas: true,
};
const NO_BLAS: Limits = Limits {
    use_blas: false,
    ..Limits::DEFAULT
};

/// Small whole numbers, so that sums are exact in any order.
fn numbers(device: &Device, dims: &[usize]) -> View {
    let count: usize = dims.iter().product();
    let bytes: Vec<u8> = (0..count)
        .flat_map(|i| ((i * i / 3 % 7) as f32 - 3.0).to_le_bytes())
        .collect();
    View::contiguous(&device.upload(&bytes).unwrap(), DType::F32, 0, dims)
}

fn ids(device: &Device, count: u32, limit: u32) -> View {
    let bytes: Vec<u8> = (0..count)
        .flat_map(|i| (i * 7 % limit).to_le_bytes())
        .collect();
    View::contiguous(
        &device.upload(&bytes).unwrap(),
        DType::U32,
        0,
        &[count as usize],
    )
}

fn read(device: &Device, buffer: &Buffer) -> Vec<f32> {
    let mut bytes = vec![0; buffer.bytes()];
    device.download(buffer, 0, &mut bytes).unwrap();
    bytes
        .as_chunks()
        .0
        .iter()
        .map(|&bytes| f32::from_le_bytes(bytes))
        .collect()
}

/// The result, and the launches and rocBLAS calls that it took.
fn run<const N: usize>(
    limits: Limits,
    kind: Kind,
    inputs: &impl Fn(&Device) -> [View; N],
    dims: &[usize],
) -> (Vec<f32>, u64, u64) {
    let device = Device::with_limits(0, limits).unwrap();
    let output = device.buffer(dims.iter().product::<usize>() * 4);
    device
        .submit(Op::new(
            "test",
            kind,
            inputs(&device),
            View::contiguous(&output, DType::F32, 0, dims),
        ))
        .unwrap();
    (
        read(&device, &output),
        device.counters().launches,
        device.counters().blas_calls,
    )
}

#[track_caller]
fn assert_parts_agree<const N: usize>(
    kind: Kind,
    dims: &[usize],
    inputs: impl Fn(&Device) -> [View; N],
) {
    let (whole, launches, calls) = run(Limits::DEFAULT, kind, &inputs, dims);
    let (parts, more_launches, more_calls) = run(LOW, kind, &inputs, dims);
    assert!(
        more_launches + more_calls > launches + calls,
        "the limits cut nothing"
    );
    assert_eq!(whole, parts);
}

fn conv(transposed: bool, groups: usize) -> Kind {
    Kind::Convolve(Convolution {
        stride: [2, 2],
        padding: [1, 1],
        dilation: [1, 1],
        groups,
        transposed,
    })
}

#[test]
fn elementwise_pieces() {
    let add = Kind::Binary(Binary::Add);
    assert_parts_agree(Kind::Fill(2.5f32.to_bits().into()), &[5003], |_| []);
    assert_parts_agree(Kind::Unary(Unary::Sqr, [0; 2]), &[5003], |d| {
        [numbers(d, &[5003])]
    });
    for width in [1204, 1201] {
        let dims = [3, width];
        assert_parts_agree(add, &dims, |d| {
            [numbers(d, &dims), numbers(d, &[width]).repeated(0, 3)]
        });
        assert_parts_agree(add, &dims, |d| {
            [numbers(d, &dims), numbers(d, &[3]).repeated(1, width)]
        });
    }
    // Few elements, but far apart.
    assert_parts_agree(Kind::Copy, &[9, 4], |d| {
        [numbers(d, &[9, 900]).narrowed(1, 8, 4)]
    });
    assert_parts_agree(Kind::Copy, &[40, 20], |d| {
        [numbers(d, &[20, 80]).narrowed(1, 0, 40).transposed(0, 1)]
    });
}

#[test]
fn gather_pieces() {
    let kind = Kind::Index {
        op: Indexing::IndexSelect,
        dim: 0,
    };
    for width in [256, 255] {
        assert_parts_agree(kind, &[50, width], |d| {
            [numbers(d, &[30, width]), ids(d, 50, 30).repeated(1, width)]
        });
    }
}

#[test]
fn grids_in_several_launches() {
    assert_parts_agree(Kind::Reduce(Reduction::Sum), &[90, 1], |d| {
        [numbers(d, &[90, 700])]
    });
    assert_parts_agree(conv(false, 6), &[3, 6, 20, 20], |d| {
        [numbers(d, &[3, 6, 40, 40]), numbers(d, &[6, 1, 3, 3])]
    });
}

#[test]
fn tall_wide_and_many_products() {
    let inputs = |d: &Device| {
        [
            numbers(d, &[5, 50, 7]),
            numbers(d, &[5, 30, 7]).transposed(1, 2),
        ]
    };
    // Where rocBLAS has no kernels, the grid is what gets cut.
    assert_parts_agree(Kind::Matmul, &[5, 50, 30], inputs);
}

#[test]
fn no_rocblas_call_spans_more_than_its_limit_of_bytes() {
    let inputs = |d: &Device| [numbers(d, &[50, 7]), numbers(d, &[7, 30])];
    let (whole, _, calls) = run(Limits::DEFAULT, Kind::Matmul, &inputs, &[50, 30]);
    let ten_rows = Limits {
        gemm_bytes: 10 * 30 * 4,
        ..Limits::DEFAULT
    };
    let (parts, _, more_calls) = run(ten_rows, Kind::Matmul, &inputs, &[50, 30]);
    assert_eq!((parts, more_calls), (whole, 5 * calls));
}

/// The weights are whole numbers with a scale of 1, so every method is exact.
#[test]
fn quantized_products_in_several_slabs_or_launches() {
    const ONE_AS_F16: [u8; 2] = [0, 0x3c];
    let (rows, columns, depth) = (600, 150, 64);
    let block = |i: usize| {
        let weights = (0..32).map(move |j| ((i * 5 + j * j) % 23) as u8);
        ONE_AS_F16.into_iter().chain(weights)
    };
    let file: Vec<u8> = (0..columns * depth / 32).flat_map(block).collect();
    let format = Format::Q8_0;
    assert_parts_agree(Kind::Linear(Some(format)), &[rows, columns], |device| {
        let (blocks, planes) = (device.upload(&file).unwrap(), device.buffer(file.len()));
        for (from, to) in format.field_views(&blocks, &planes, 0) {
            let copy = Op::new("test", Kind::Copy, [from], to);
            device.submit(copy).unwrap();
        }
        [
            numbers(device, &[rows, depth]),
            View::contiguous(&planes, DType::U8, 0, &[columns, file.len() / columns]),
        ]
    });
}

#[test]
fn convolutions_in_bounded_scratch() {
    assert_parts_agree(conv(false, 1), &[3, 10, 21, 19], |d| {
        [numbers(d, &[3, 4, 41, 37]), numbers(d, &[10, 4, 3, 3])]
    });
    assert_parts_agree(conv(true, 1), &[3, 10, 13, 15], |d| {
        [numbers(d, &[3, 4, 7, 8]), numbers(d, &[4, 10, 3, 3])]
    });
}

#[test]
fn products_and_convolutions_need_no_rocblas() {
    fn assert_same(kind: Kind, dims: &[usize], [lhs, rhs]: [&[usize]; 2]) {
        let inputs = |d: &Device| [numbers(d, lhs), numbers(d, rhs)];
        let (ours, _, calls) = run(NO_BLAS, kind, &inputs, dims);
        assert_eq!(
            (ours, calls),
            (run(Limits::DEFAULT, kind, &inputs, dims).0, 0)
        );
    }
    assert_same(Kind::Matmul, &[2, 37, 45], [&[2, 37, 19], &[2, 19, 45]]);
    assert_same(
        conv(false, 1),
        &[2, 10, 6, 5],
        [&[2, 4, 11, 9], &[10, 4, 3, 3]],
    );
    assert_same(
        conv(true, 1),
        &[2, 10, 13, 15],
        [&[2, 4, 7, 8], &[4, 10, 3, 3]],
    );
}

#[test]
fn grouped_convolution_is_one_launch() {
    for (transposed, weights, out) in [
        (false, [12, 2, 3, 3], [2, 12, 5, 5]),
        (true, [12, 2, 3, 3], [2, 12, 17, 17]),
    ] {
        let inputs = |d: &Device| [numbers(d, &[2, 12, 9, 9]), numbers(d, &weights)];
        let (_, launches, calls) = run(Limits::DEFAULT, conv(transposed, 6), &inputs, &out);
        assert_eq!((launches, calls), (1, 0));
    }
}

#[test]
fn a_view_outside_its_buffer_is_refused() {
    let device = Device::open(0).unwrap();
    let outside = numbers(&device, &[4, 4]).narrowed(0, 1, 4);
    let result = device.submit(Op::new(
        "copy",
        Kind::Copy,
        [outside],
        numbers(&device, &[4, 4]),
    ));
    assert!(
        matches!(result, Err(Error::InvalidOp { op: "copy", .. })),
        "{result:?}"
    );
    assert_eq!(device.counters().launches, 0);
}

#[test]
fn a_view_keeps_memory_that_no_tensor_holds() {
    let device = Device::open(0).unwrap();
    let buffer = device.upload(&7f32.to_le_bytes()).unwrap();
    let view = View::contiguous(&buffer, DType::F32, 0, &[1]);
    assert_eq!(view.buffer.references(), 2);
    drop(buffer);
    assert_eq!(view.buffer.references(), 1);
    let (_other, copy) = (device.upload(&[0; 4]).unwrap(), device.buffer(4));
    device
        .submit(Op::new(
            "copy",
            Kind::Copy,
            [view],
            View::contiguous(&copy, DType::F32, 0, &[1]),
        ))
        .unwrap();
    assert_eq!(read(&device, &copy), [7.0]);
}

#[test]
fn uploads_survive_wrapping_around_the_staging_ring() {
    let device = Device::open(0).unwrap();
    let data: Vec<u8> = (0..21 << 20)
        .map(|i: u32| (i ^ i >> 11 ^ i >> 19) as u8)
        .collect();
    let parts = [&data[..3], &data[..], &data[5..3 << 20], &data[9..3 << 20]];
    for (part, buffer) in parts.map(|part| (part, device.upload(part).unwrap())) {
        let mut back = vec![0; part.len()];
        device.download(&buffer, 0, &mut back).unwrap();
        assert!(back == part);
    }
}
