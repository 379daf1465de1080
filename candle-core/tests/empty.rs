//! Tensors with no elements, which a rank's share of a batch or a split at its end may be.

use candle_core::{test_device, DType, Device, Result, Tensor, D};
use std::panic::{catch_unwind, AssertUnwindSafe};

type Op = fn(&Tensor) -> Result<Tensor>;

macro_rules! ops {
    ($x:ident: $($op:expr),* $(,)?) => { &[$((stringify!($op), |$x| $op)),*] };
}

fn zeros_beside(x: &Tensor, dims: &[usize], dtype: DType) -> Result<Tensor> {
    Tensor::zeros(dims, dtype, x.device())
}

fn unit(x: &Tensor, rank: usize) -> Result<Tensor> {
    Tensor::ones(vec![1; rank], DType::F32, x.device())
}

fn ids(x: &Tensor) -> Result<Tensor> {
    zeros_beside(x, x.dims(), DType::U32)
}

fn image(x: &Tensor) -> Result<Tensor> {
    x.unsqueeze(0)?.unsqueeze(0)
}

const OPS: &[(&str, Op)] = ops!(x:
    x.to_dtype(DType::F16),
    x.to_dtype(DType::I64),
    x.to_device(&Device::Cpu),
    x.copy(),
    x.force_contiguous(),
    x.exp(),
    x.affine(2., 1.),
    x.powf(2.),
    x.elu(1.),
    x + x,
    x.broadcast_mul(&unit(x, 1)?),
    x.ge(x),
    x.ge(0.)?.where_cond(x, x),
    x.sum(0),
    x.sum(1),
    x.sum_all(),
    x.mean(0),
    x.mean(1),
    x.var(1),
    x.max(0),
    x.argmin(1),
    x.log_sum_exp(1),
    x.cumsum(0),
    x.cumsum(1),
    x.flip(&[0, 1]),
    x.roll(1, 1),
    x.repeat((2, 2)),
    x.pad_with_zeros(0, 1, 1),
    x.pad_with_zeros(1, 1, 1),
    x.pad_with_same(1, 1, 1),
    Tensor::cat(&[x, x], 0),
    Tensor::cat(&[x, x], 1),
    Tensor::stack(&[x, x], D::Minus1),
    x.matmul(&x.t()?),
    x.t()?.matmul(x),
    x.contiguous()?.arg_sort_last_dim(true),
    x.contiguous()?.sort_last_dim(true).map(|it| it.0),
    x.contiguous()?.index_select(&zeros_beside(x, &[0], DType::U32)?, 0),
    x.contiguous()?.index_select(&zeros_beside(x, &[1], DType::U32)?, 1),
    x.contiguous()?.gather(&ids(x)?, 1),
    x.scatter_add(&ids(x)?, &x.contiguous()?, 1),
    x.scatter(&ids(x)?, &x.contiguous()?, 0),
    x.index_add(&zeros_beside(x, &[x.dim(0)?], DType::U32)?, &x.contiguous()?, 0),
    x.slice_scatter(x, 1, 0),
    x.slice_assign(&[0..x.dim(0)?, 0..x.dim(1)?], x),
    x.zero_set().map(|()| x.clone()),
    x.contiguous().and_then(|it| it.slice_set(&x.zeros_like()?, 1, 0).map(|()| it)),
    x.reshape((0, ())),
    x.chunk(2, 0).and_then(|parts| Tensor::cat(&parts, 0)),
    x.unfold(1, 1, 1),
    image(x)?.avg_pool2d(1),
    image(x)?.max_pool2d(1),
    image(x)?.upsample_nearest2d(2, 2),
    image(x)?.upsample_bilinear2d(2, 2, false),
    x.unsqueeze(0)?.upsample_nearest1d(2),
    x.unsqueeze(1)?.conv1d(&unit(x, 3)?, 0, 1, 1, 1),
    x.unsqueeze(1)?.conv_transpose1d(&unit(x, 3)?, 0, 0, 1, 1, 1),
    x.unsqueeze(1)?.unsqueeze(1)?.conv2d(&unit(x, 4)?, 0, 1, 1, 1),
    x.unsqueeze(1)?.unsqueeze(1)?.conv_transpose2d(&unit(x, 4)?, 0, 0, 1, 1),
    x.to_vec2::<f32>().and_then(|rows| Tensor::new(rows.len() as u32, x.device())),
    Tensor::new(x.to_string().lines().next().unwrap_or_default().as_bytes(), x.device()),
    x.write_bytes(&mut Vec::new()).map(|()| x.clone()),
);

/// Most would start past the end of their storage, if an offset counted with no element there.
fn views(device: &Device) -> Result<Vec<Tensor>> {
    let ones = |dims: (usize, usize)| Tensor::ones(dims, DType::F32, device);
    Ok(vec![
        ones((0, 4))?,
        ones((3, 0))?,
        ones((0, 4))?.narrow(1, 2, 2)?,
        ones((3, 4))?.narrow(0, 3, 0)?.narrow(1, 1, 3)?,
        ones((3, 4))?.narrow(1, 4, 0)?,
        ones((3, 4))?
            .narrow(0, 1, 2)?
            .t()?
            .narrow(1, 2, 0)?
            .narrow(0, 1, 2)?,
        ones((1, 0))?.broadcast_as((3, 0))?,
        ones((1, 1))?.narrow(0, 1, 0)?.broadcast_as((0, 4))?,
        ones((1, 1))?.broadcast_as((0, 4))?,
    ])
}

/// The result's sizes and values, with `None` for an error.
fn outcome(op: Op, x: &Tensor) -> std::thread::Result<Option<String>> {
    let read = |it: Tensor| {
        let values = it.to_dtype(DType::F32)?.flatten_all()?.to_vec1::<f32>()?;
        Ok(format!("{:?} {values:?}", it.dims()))
    };
    catch_unwind(AssertUnwindSafe(|| op(x).and_then(read).ok()))
}

fn a_view_acts_as_a_new_tensor(device: &Device) -> Result<()> {
    let mut faults = Vec::new();
    for view in views(device)? {
        let new = Tensor::zeros(view.shape(), DType::F32, &Device::Cpu)?;
        for &(name, op) in OPS {
            match (outcome(op, &view), outcome(op, &new)) {
                (Ok(got), Ok(wanted)) if got == wanted => {}
                (got, wanted) => faults.push(format!(
                    "{name} of {:?}: {got:?}, {wanted:?}",
                    view.layout()
                )),
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}

test_device!(
    a_view_acts_as_a_new_tensor,
    a_view_acts_as_a_new_tensor_cpu,
    a_view_acts_as_a_new_tensor_cuda,
    a_view_acts_as_a_new_tensor_metal
);
