//! Work that is cut into parts gives what it gives whole. Lowered limits stand in for tensors
//! too large to test.

use crate::{run, Input};
use rocm_backend::{
    Binary, BlasTuning, Conv, DType, Device, Error, Indexing, Kind, Limits, Output, QuantType,
    Reduction, Target, Unary, View,
};

/// rocBLAS has limits of its own, so it gets every type that it can.
fn usual(target: &mut Target) {
    target.tuning.blas = BlasTuning::all(true);
}

fn low(target: &mut Target) {
    usual(target);
    target.tuning.general.scratch_bytes = 8 << 10;
    target.arch.limits = Limits {
        piece: 1000,
        threads: 1024,
        blas_side: 24,
        blas_bytes: 1 << 20,
        blas_batch: 2,
    };
}

#[track_caller]
fn assert_parts_agree(kind: Kind, dims: &[usize], inputs: &[Input]) {
    let (whole, parts) = (run(usual, kind, inputs, dims), run(low, kind, inputs, dims));
    assert!(
        parts.launches + parts.blas_calls > whole.launches + whole.blas_calls,
        "the limits cut nothing"
    );
    assert_eq!(whole.values, parts.values);
}

fn conv(transposed: bool, groups: usize) -> Kind {
    Kind::Conv(Conv {
        stride: [2, 2],
        padding: [1, 1],
        dilation: [1, 1],
        groups,
        transposed,
    })
}

fn pair(first: &[usize], second: &[usize]) -> [Input; 2] {
    [first, second].map(Input::numbers)
}

#[test]
fn elementwise_pieces() {
    let (add, numbers) = (Kind::Binary(Binary::Add), Input::numbers);
    assert_parts_agree(Kind::Fill(2.5f32.into()), &[5003], &[]);
    assert_parts_agree(
        Kind::Unary(Unary::Sqr, Default::default()),
        &[5003],
        &[numbers(&[5003])],
    );
    for width in [1204, 1201] {
        let dims = [3, width];
        let row = Input::numbers(&[width]).seen(|row| row.repeated(0, 3));
        assert_parts_agree(add, &dims, &[Input::numbers(&dims), row]);
        let column = numbers(&[3]).seen(move |column| column.repeated(1, width));
        assert_parts_agree(add, &dims, &[Input::numbers(&dims), column]);
    }
    // Few elements, but far apart.
    assert_parts_agree(
        Kind::Copy,
        &[9, 4],
        &[numbers(&[9, 900]).seen(|x| x.narrowed(1, 8, 4))],
    );
    let transposed = numbers(&[20, 80]).seen(|x| x.narrowed(1, 0, 40).transposed(0, 1));
    assert_parts_agree(Kind::Copy, &[40, 20], &[transposed]);
}

#[test]
fn gather_pieces() {
    let kind = Kind::Index {
        op: Indexing::IndexSelect,
        dim: 0,
    };
    for width in [256, 255] {
        let ids = Input::ids(50, 30).seen(move |ids| ids.repeated(1, width));
        assert_parts_agree(kind, &[50, width], &[Input::numbers(&[30, width]), ids]);
    }
}

#[test]
fn grids_in_several_launches() {
    assert_parts_agree(
        Kind::Reduce(Reduction::Sum),
        &[90, 1],
        &[Input::numbers(&[90, 700])],
    );
    assert_parts_agree(
        conv(false, 6),
        &[3, 6, 20, 20],
        &pair(&[3, 6, 40, 40], &[6, 1, 3, 3]),
    );
}

#[test]
fn tall_wide_and_many_matmuls() {
    let rhs = Input::numbers(&[5, 30, 7]).seen(|x| x.transposed(1, 2));
    // Where rocBLAS has no kernels, the grid is what gets cut.
    assert_parts_agree(
        Kind::Matmul,
        &[5, 50, 30],
        &[Input::numbers(&[5, 50, 7]), rhs],
    );
}

#[test]
fn no_rocblas_call_spans_more_than_its_limit_of_bytes() {
    let inputs = pair(&[50, 7], &[7, 30]);
    let whole = run(usual, Kind::Matmul, &inputs, &[50, 30]);
    let ten_rows = |target: &mut Target| {
        usual(target);
        target.arch.limits.blas_bytes = 10 * 30 * 4;
    };
    let parts = run(ten_rows, Kind::Matmul, &inputs, &[50, 30]);
    assert_eq!(
        (parts.values, parts.blas_calls),
        (whole.values, 5 * whole.blas_calls)
    );
}

#[test]
fn quantized_matmuls_in_several_parts_or_launches() {
    let inputs = [Input::numbers(&[600, 64]), Input::blocks(&[150, 64])];
    assert_parts_agree(Kind::QMatmul(Some(QuantType::Q8_0)), &[600, 150], &inputs);
}

#[test]
fn convolutions_in_bounded_scratch() {
    assert_parts_agree(
        conv(false, 1),
        &[3, 10, 21, 19],
        &pair(&[3, 4, 41, 37], &[10, 4, 3, 3]),
    );
    assert_parts_agree(
        conv(true, 1),
        &[3, 10, 13, 15],
        &pair(&[3, 4, 7, 8], &[4, 10, 3, 3]),
    );
}

#[test]
fn matmuls_and_convolutions_need_no_rocblas() {
    for (kind, dims, inputs) in [
        (
            Kind::Matmul,
            &[2, 37, 45][..],
            pair(&[2, 37, 19], &[2, 19, 45]),
        ),
        (
            conv(false, 1),
            &[2, 10, 6, 5],
            pair(&[2, 4, 11, 9], &[10, 4, 3, 3]),
        ),
        (
            conv(true, 1),
            &[2, 10, 13, 15],
            pair(&[2, 4, 7, 8], &[4, 10, 3, 3]),
        ),
    ] {
        let ours = run(
            |target| target.tuning.blas = BlasTuning::all(false),
            kind,
            &inputs,
            dims,
        );
        assert_eq!(
            (ours.values, ours.blas_calls),
            (run(usual, kind, &inputs, dims).values, 0)
        );
    }
}

#[test]
fn grouped_convolution_is_one_launch() {
    for (transposed, out) in [(false, [2, 12, 5, 5]), (true, [2, 12, 17, 17])] {
        let outcome = run(
            usual,
            conv(transposed, 6),
            &pair(&[2, 12, 9, 9], &[12, 2, 3, 3]),
            &out,
        );
        assert_eq!((outcome.launches, outcome.blas_calls), (1, 0));
    }
}

#[test]
fn a_view_outside_its_buffer_is_refused() {
    let device = Device::open(0).unwrap();
    let buffers = [device.buffer(64), device.buffer(64)];
    let [from, to] = buffers
        .each_ref()
        .map(|buffer| View::contiguous(buffer, DType::F32, 0, &[4, 4]));
    let result = device.submit(
        "copy",
        &Kind::Copy,
        &[from.narrowed(0, 1, 4).operand()],
        Output::New(to.operand()),
    );
    assert!(
        matches!(result, Err(Error::InvalidOp { op: "copy", .. })),
        "{result:?}"
    );
    assert_eq!(device.counters().launches, 0);
}

#[test]
fn a_pending_op_keeps_memory_that_no_tensor_holds() {
    let device = Device::open(0).unwrap();
    let (source, copy) = (device.upload(&[7; 4]).unwrap(), device.buffer(4));
    let [from, to] = [&source, &copy].map(|buffer| View::contiguous(buffer, DType::U8, 0, &[4]));
    (device.submit(
        "copy",
        &Kind::Copy,
        &[from.operand()],
        Output::New(to.operand()),
    ))
    .unwrap();
    drop(from);
    drop(source);
    let (_other, mut back) = (device.upload(&[0; 4]).unwrap(), [0; 4]);
    device.download(&copy, 0, &mut back).unwrap();
    assert_eq!(back, [7; 4]);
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
