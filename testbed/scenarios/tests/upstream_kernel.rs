use anyhow::{bail, Result};
use candle_core::rocm_backend::{KernelSource, LaunchConfig};
use candle_core::{Device, Storage, Tensor};
use candle_overlay::Upstream;

#[test]
fn the_kernel_of_upstreams_example_runs_as_it_is() -> Result<()> {
    let examples = Upstream::named("candle-examples")?.sources()?;
    let file = |name| examples.text(&format!("examples/custom-ops/kernels/{name}"));
    let source = KernelSource::cuda(file("layernorm_kernels.cu")?)
        .header("reduction_utils.cuh", file("reduction_utils.cuh")?);
    let device = Device::new_rocm(0)?;
    let func = device
        .as_rocm_device()?
        .get_or_load_custom_func("rms_f32", "mymodule", source)?;
    for length in [7u32, 32, 64, 96, 256] {
        let x = Tensor::arange(0., 2. * length as f32, &device)?
            .reshape((2, ()))?
            .sin()?;
        let found = x.zeros_like()?;
        let storages = [&found, &x].map(|tensor| tensor.storage_and_layout().0);
        let mut launch = func.builder();
        for storage in &storages {
            let Storage::Rocm(storage) = &**storage else {
                bail!("not on ROCm")
            };
            launch.arg(storage.as_rocm_slice::<f32>()?);
        }
        let config = LaunchConfig {
            grid_dim: (2, 1, 1),
            block_dim: (length, 1, 1),
            shared_mem_bytes: 0,
        };
        // SAFETY: a block takes a row.
        unsafe { launch.arg(1e-5f32).arg(2u32).arg(length).launch(config)? };
        let x = x.to_device(&Device::Cpu)?;
        let expected = x.broadcast_div(&(x.sqr()?.mean_keepdim(1)? + 1e-5)?.sqrt()?)?;
        let errors = (found.to_device(&Device::Cpu)? - expected)?
            .abs()?
            .flatten_all()?
            .to_vec1::<f32>()?;
        assert!(
            errors.iter().all(|&error| error < 1e-5),
            "{length}: {errors:?}"
        );
    }
    Ok(())
}
