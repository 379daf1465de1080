//! Prints the folder of a model on huggingface.co, for `cargo xtask`, which does not link Candle.

fn main() -> anyhow::Result<()> {
    for model in std::env::args().skip(1) {
        println!("{}", model_files::hub::download(&model)?.display());
    }
    Ok(())
}
