//! A user's program. Without `rocm` it is written against stock Candle, and prints what it sees.

mod llama;
#[cfg(feature = "rocm")]
mod rocm;
#[cfg(not(feature = "rocm"))]
mod stock;

fn main() -> candle_core::Result<()> {
    #[cfg(feature = "rocm")]
    return rocm::main();
    #[cfg(not(feature = "rocm"))]
    stock::main()
}
