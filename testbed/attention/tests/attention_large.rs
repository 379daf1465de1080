//! A long prompt, for a real GPU. It is alone in its process because it reads the peak of memory.

use anyhow::Result;
use candle::{DType, Device, Tensor};
use test_support::attention::reference::Rules;

#[test]
fn a_causal_pass_over_32768_tokens_needs_under_64_mb_more() -> Result<()> {
    const LENGTH: usize = 32768;
    let device = Device::new_rocm(0)?;
    let shape = Tensor::zeros((), DType::BF16, &device)?.broadcast_as((1, LENGTH, 32, 128))?;
    let [q, k, v] = [0; 3].map(|_| shape.rand_like(-2., 2.));
    let (q, k, v, rules) = (q?, k?, v?, Rules::plain(128f32.sqrt().recip(), true));
    let got = candle_flash_attn::flash_attn(&q, &k, &v, rules.scale, true)?;
    device.synchronize()?;

    let peak = device.as_rocm_device()?.memory_use().peak;
    let beyond = peak - 4 * q.elem_count() * DType::BF16.size_in_bytes();
    println!("{beyond} bytes beyond the inputs and the output");
    assert!(beyond < 64_000_000);

    for (head, end) in [(0, 2), (13, 20001), (31, LENGTH)] {
        let part = |x: &Tensor, start| {
            let rows = x.get(0)?.narrow(0, start, end - start)?;
            rows.narrow(1, head, 1)?.transpose(0, 1)
        };
        let inputs = [&part(&q, end - 2)?, &part(&k, 0)?, &part(&v, 0)?];
        rules.judge(&part(&got, end - 2)?, inputs, None)?;
    }
    Ok(())
}
