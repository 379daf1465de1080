fn main() -> anyhow::Result<()> {
    candle_overlay::build::prepare()
}
