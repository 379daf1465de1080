fn main() -> anyhow::Result<()> {
    // The models gate their flash paths on upstream's feature, which would also turn on `cuda`.
    if cfg!(feature = "rocm-flash-attn") {
        println!("cargo::rustc-cfg=feature=\"flash-attn\"");
    }
    candle_overlay::build::prepare()
}
