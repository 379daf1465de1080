//! CUDA source means what it does on CUDA, whatever the wave size.

use crate::run_on;
use anyhow::Result;
use candle_core::rocm_backend::KernelSource;
use candle_core::{DType, Device, Tensor};

#[test]
fn a_warp_has_32_lanes() -> Result<()> {
    let source = r#"extern "C" __global__ void kernel(long long *out) {
        const unsigned ALL = 0xffffffff;
        int t = threadIdx.x;
        long long wide = (long long)t << 32 | t;
        long long results[] = {
            warpSize, __shfl_sync(ALL, t, 35), __shfl_sync(ALL, t, 3, 8), __shfl_up_sync(ALL, t, 5),
            __shfl_down_sync(ALL, t, 5, 16), __shfl_xor_sync(ALL, wide, 17), __shfl_xor_sync(ALL, t, 8, 8),
            __ballot_sync(ALL, t % 64 < 40), __any_sync(ALL, t == 33), __all_sync(ALL, t != 33),
            __activemask(), __dp4a(t, -1, 3),
        };
        __syncwarp();
        for (int i = 0; i < 12; i++)
            out[t * 12 + i] = results[i];
    }"#;
    let out = Tensor::zeros((96, 12), DType::I64, &Device::new_rocm(0)?)?;
    run_on::<i64>(&out, KernelSource::cuda(source), 96)?;
    for (found, t) in out.to_vec2::<i64>()?.into_iter().zip(0i64..) {
        let (second, all) = (t / 32 == 1, 0xffff_ffff);
        let expected = [
            32,
            t / 32 * 32 + 3,
            t / 8 * 8 + 3,
            if t % 32 >= 5 { t - 5 } else { t },
            if t % 16 < 11 { t + 5 } else { t },
            (t ^ 17) * 0x1_0000_0001,
            t & !8,
            if second { 0xff } else { all },
            second.into(),
            (!second).into(),
            all,
            3 - t,
        ];
        assert_eq!(found, expected, "thread {t}");
    }
    Ok(())
}

#[test]
fn the_usual_headers_are_there() -> Result<()> {
    let source = r#"
        #include <assert.h>
        #include <cfloat>
        #include <cmath>
        #include <cstdint>
        #include <cuda_bf16.h>
        #include <cuda_runtime.h>
        #include <limits.h>
        #include "cuda_fp16.h"
        extern "C" __global__ void __launch_bounds__(32) kernel(float *out) {
            assert(out != NULL);
            __half h = __shfl_xor_sync(0xffffffff, __float2half(__ldg(out + threadIdx.x)), 1);
            __nv_bfloat16 b = __float2bfloat16(fminf(__half2float(h), FLT_MAX));
            b += __hmul(b, __float2bfloat16(1.001f));
            out[threadIdx.x] = fmaxf(-INFINITY, __bfloat162float(b)) + uint8_t(INT_MAX);
        }"#;
    let data = Tensor::new(&[1f32, 2.], &Device::new_rocm(0)?)?;
    run_on::<f32>(&data, KernelSource::cuda(source), 2)?;
    assert_eq!(data.to_vec1::<f32>()?, [259., 257.]);
    Ok(())
}
