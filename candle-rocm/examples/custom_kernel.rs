//! A custom op whose kernel is CUDA source: each row less its mean.

use candle_core::backend::{BackendDevice, BackendStorage};
use candle_core::rocm_backend::{KernelSource, LaunchConfig};
use candle_core::{
    bail, CpuStorage, CustomOp1, DType, Device, Layout, Result, RocmStorage, Shape, Tensor,
};

const KERNEL: &str = r#"
#include <stdint.h>
#include "warp.cuh"

extern "C" __global__ void center(float *out, const float *in, uint32_t length) {
  size_t row = size_t(blockIdx.x) * length;
  float sum = 0;
  for (uint32_t i = threadIdx.x; i < length; i += warpSize)
    sum += in[row + i];
  float mean = warp_sum(sum) / length;
  for (uint32_t i = threadIdx.x; i < length; i += warpSize)
    out[row + i] = in[row + i] - mean;
}
"#;

const WARP: &str = r#"
__device__ float warp_sum(float x) {
  for (int step = 1; step < warpSize; step *= 2)
    x += __shfl_xor_sync(0xffffffff, x, step);
  return x;
}
"#;

struct Center;

impl CustomOp1 for Center {
    fn name(&self) -> &'static str {
        "center"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        bail!("center runs only on ROCm")
    }

    fn rocm_fwd(&self, storage: &RocmStorage, layout: &Layout) -> Result<(RocmStorage, Shape)> {
        let (rows, length) = layout.shape().dims2()?;
        let Some((start, end)) = layout.contiguous_offsets() else {
            bail!("center needs a contiguous tensor")
        };
        let gpu = storage.device();
        let source = KernelSource::cuda(KERNEL).header("warp.cuh", WARP);
        let func = gpu.get_or_load_custom_func("center", "center.cu", source)?;

        let output = gpu.zeros_impl(layout.shape(), DType::F32)?;
        let mut launch = func.builder();
        launch.arg(output.as_rocm_slice::<f32>()?);
        launch.arg(storage.as_rocm_slice::<f32>()?.slice(start..end)?);
        launch.arg(u32::try_from(length)?);
        let config = LaunchConfig {
            grid_dim: (u32::try_from(rows)?, 1, 1),
            block_dim: (32, 1, 1),
            shared_mem_bytes: 0,
        };
        // SAFETY: each block keeps to one row of the two slices, and writes only the new storage.
        unsafe { launch.launch(config)? };
        Ok((output, layout.shape().clone()))
    }
}

pub fn main() -> Result<()> {
    let rows = Tensor::new(&[[1f32, 2., 6.], [0., 0., 3.]], &Device::best_rocm()?)?;
    let centered = (rows * 2.)?.apply_op1_no_bwd(&Center)?;
    println!("{centered}");
    assert_eq!(centered.to_vec2::<f32>()?, [[-4., -2., 6.], [-2., -2., 4.]]);
    Ok(())
}
