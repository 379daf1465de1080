#[cfg(feature = "cuda")]
fn main() -> anyhow::Result<()> {
    candle_overlay::build::prepare_and_run(candle_flash_attn_cuda_build::run)
}

#[cfg(not(feature = "cuda"))]
fn main() -> anyhow::Result<()> {
    candle_overlay::build::prepare()
}
