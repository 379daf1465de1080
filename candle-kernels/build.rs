use std::error::Error;
use std::process::ExitCode;

fn main() -> ExitCode {
    match build() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn build() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "cuda")]
    candle_overlay::build::prepare_and_run(candle_kernels_cuda_build::run)?;
    #[cfg(feature = "rocm")]
    kernel_table::build::run("hip".as_ref())?;
    Ok(())
}
