fn main() -> anyhow::Result<()> {
    candle_overlay::build::unpack_script("candle-flash-attn")
}
