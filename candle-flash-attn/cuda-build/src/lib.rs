//! Upstream's build script of candle-flash-attn, as a library.

#[allow(warnings, clippy::all)]
mod script {
    include!(concat!(env!("OUT_DIR"), "/upstream/build.rs"));

    pub fn run() -> cudaforge::Result<()> {
        main()
    }
}

pub use script::run;
