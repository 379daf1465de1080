//! Small cases whose answers can be worked out on paper.

use candle_core::{test_device, DType, Device, Result, Tensor, Var};

fn values(x: &Tensor) -> Result<Vec<f32>> {
    x.to_dtype(DType::F32)?.flatten_all()?.to_vec1()
}

fn halves(values: &[f32], device: &Device) -> Result<Tensor> {
    Tensor::new(values, device)?.to_dtype(DType::F16)
}

fn gradient(of: &Var, loss: Tensor) -> Result<Vec<f32>> {
    values(loss.sum_all()?.backward()?.get(of).expect("a gradient"))
}

fn transposed_batch(device: &Device) -> Result<()> {
    let x = Tensor::arange(0f32, 8., device)?.reshape((2, 2, 2))?.t()?;
    let identity = Tensor::eye(2, DType::F32, device)?.broadcast_left(2)?;
    assert_eq!(
        values(&x.matmul(&identity)?)?,
        [0., 2., 1., 3., 4., 6., 5., 7.]
    );
    Ok(())
}

fn max_pool_gradient(device: &Device) -> Result<()> {
    let x = Var::new(&[[[[1f32, 4.], [3., 2.]]]], device)?;
    assert_eq!(gradient(&x, x.max_pool2d(2)?)?, [0., 1., 0., 0.]);
    Ok(())
}

fn scatter_gradients(device: &Device) -> Result<()> {
    let x = Var::new(&[1f32, 2., 3.], device)?;
    let (ids, new) = (Tensor::new(&[1u32], device)?, Tensor::new(&[9f32], device)?);
    assert_eq!(gradient(&x, x.scatter(&ids, &new, 0)?)?, [1., 0., 1.]);
    assert_eq!(gradient(&x, x.scatter_add(&ids, &new, 0)?)?, [1., 1., 1.]);
    Ok(())
}

fn gradients_accumulate(device: &Device) -> Result<()> {
    let x = Var::ones((1, 1, 2, 2), DType::F32, device)?;
    let total = |side| x.upsample_nearest2d(side, side)?.sum_all();
    assert_eq!(gradient(&x, (total(4)? + total(6)?)?)?, [13.; 4]);
    Ok(())
}

fn no_overflow_on_the_way(device: &Device) -> Result<()> {
    assert_eq!(values(&halves(&[20.; 4096], device)?.mean_all()?)?, [20.]);
    assert_eq!(values(&halves(&[300.], device)?.norm()?)?, [300.]);
    let power = Tensor::new(&[-2f32], device)?.pow(&Tensor::new(&[2f32], device)?)?;
    assert!((values(&power)?[0] - 4.).abs() < 1e-6, "{power}");
    Ok(())
}

fn scalars_keep_their_values(device: &Device) -> Result<()> {
    assert_eq!(
        (Tensor::new(&[10i64], device)? / 2.)?.to_vec1::<i64>()?,
        [5]
    );
    assert!((Tensor::new(&[10i64], device)? * 0.3).is_err());
    assert_eq!(
        values(&(halves(&[0., 0.5], device)? * 65536.)?)?,
        [0., 32768.]
    );
    Ok(())
}

fn the_largest_u8_is_an_id(device: &Device) -> Result<()> {
    let (table, id) = (
        Tensor::arange(0f32, 256., device)?,
        Tensor::new(&[255u8], device)?,
    );
    assert_eq!(values(&table.index_select(&id, 0)?)?, [255.]);
    assert_eq!(values(&table.gather(&id, 0)?)?, [255.]);
    Ok(())
}

fn running_sums(device: &Device) -> Result<()> {
    assert_eq!(
        Tensor::new(&[1u32, 0, 2], device)?
            .cumsum(0)?
            .to_vec1::<u32>()?,
        [1, 1, 3]
    );
    // A triangular matrix for this row would take 256 GiB.
    let sums = values(&Tensor::ones(1 << 18, DType::F32, device)?.cumsum(0)?)?;
    assert!(sums
        .iter()
        .zip(1..)
        .all(|(&sum, count)| sum == count as f32));
    Ok(())
}

#[test]
fn a_range_stops_before_its_end() -> Result<()> {
    for (end, step, count) in [
        (0.3f32, 0.1, 3),
        (0.6, 0.2, 3),
        (1., 0.01, 100),
        (-0.3, -0.1, 3),
    ] {
        assert_eq!(
            Tensor::arange_step(0., end, step, &Device::Cpu)?.elem_count(),
            count
        );
    }
    Ok(())
}

test_device!(
    transposed_batch,
    transposed_batch_cpu,
    transposed_batch_cuda,
    transposed_batch_metal
);
test_device!(
    max_pool_gradient,
    max_pool_gradient_cpu,
    max_pool_gradient_cuda,
    max_pool_gradient_metal
);
test_device!(
    scatter_gradients,
    scatter_gradients_cpu,
    scatter_gradients_cuda,
    scatter_gradients_metal
);
test_device!(
    gradients_accumulate,
    gradients_accumulate_cpu,
    gradients_accumulate_cuda,
    gradients_accumulate_metal
);
test_device!(
    no_overflow_on_the_way,
    no_overflow_on_the_way_cpu,
    no_overflow_on_the_way_cuda,
    no_overflow_on_the_way_metal
);
test_device!(
    scalars_keep_their_values,
    scalars_keep_their_values_cpu,
    scalars_keep_their_values_cuda,
    scalars_keep_their_values_metal
);
test_device!(
    the_largest_u8_is_an_id,
    the_largest_u8_is_an_id_cpu,
    the_largest_u8_is_an_id_cuda,
    the_largest_u8_is_an_id_metal
);
test_device!(
    running_sums,
    running_sums_cpu,
    running_sums_cuda,
    running_sums_metal
);
