//! An id out of range is an error that names the op, and leaves the device usable.

use anyhow::{bail, ensure};
use candle_core::{DType, Device, Tensor};
use test_support::judge::{elements, equal};
use test_support::*;

#[test]
fn reported_by_the_next_wait_and_by_every_read() {
    let device = own_gpu();
    let ops = [
        "index_select",
        "gather",
        "scatter",
        "scatter_add",
        "index_add",
    ];
    let ids = [
        (DType::U8, 4),
        (DType::U32, 4),
        (DType::U32, i64::from(u32::MAX) - 1),
        (DType::I64, -1),
        // In range if cut to 32 bits.
        (DType::I64, 1 << 32),
    ];
    for_all(&pairs(&ops, &ids), 2, |case, (op, (id_dtype, bad))| {
        let width = case.size(64);
        let x = Tensor::ones((4, width), DType::F32, &device)?;
        let source = Tensor::ones((3, width), DType::F32, &device)?;
        let list = Tensor::new(&[0, bad, 3], &Device::Cpu)?.to_dtype(id_dtype)?;
        let grid = list
            .reshape((3, 1))?
            .broadcast_as((3, width))?
            .contiguous()?;
        let (list, grid) = (list.to_device(&device)?, grid.to_device(&device)?);

        let result = match op {
            "index_select" => x.index_select(&list, 0),
            "gather" => x.gather(&grid, 0),
            "scatter" => x.scatter(&grid, &source, 0),
            "scatter_add" => x.scatter_add(&grid, &source, 0),
            _ => x.index_add(&list, &source, 0),
        }?;
        let waited = match case.one_in(2) {
            true => device.synchronize(),
            false => result.to_vec2::<f32>().map(drop),
        };
        let Err(error) = waited else {
            bail!("no error");
        };
        // The first line only: a backtrace would name the op too.
        let message = error.to_string().replace('-', "_");
        let message = message.lines().next().unwrap_or_default();
        ensure!(
            message.contains(op),
            "the error does not name the op: {message}"
        );

        ensure!(
            result.to_vec2::<f32>().is_err(),
            "a second read gave numbers"
        );
        device.synchronize()?;
        ensure!(
            elements::<f32>(&source)? == vec![1.; 3 * width],
            "the source changed"
        );
        let twos = Tensor::full(2f32, (4, width), &Device::Cpu)?;
        equal(&x.add(&x)?, DType::F32, &twos)
    });
}
