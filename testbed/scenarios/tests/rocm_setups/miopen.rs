//! MIOpen is loaded only when it is asked for, and a convolution is right without it.

use crate::{assert_error, in_child, read, testbed_library};
use anyhow::Result;
use candle_core::{Device, Tensor};
use std::fs;
use std::os::unix::fs::symlink;

const NOTICE: &str = "convolutions use our own kernels, not MIOpen";

fn convolve_without_it() -> Result<()> {
    let device = Device::new_rocm(0)?;
    let on = |device| {
        let image = Tensor::arange(0f32, 50., device)?.reshape((1, 2, 5, 5))?;
        let filters = Tensor::arange(0f32, 54., device)?.reshape((3, 2, 3, 3))?;
        read(&image.conv2d(&filters, 1, 1, 1, 1)?)
    };
    for _ in 0..3 {
        assert_eq!(on(&device)?, on(&Device::Cpu)?);
    }
    assert_eq!(device.as_rocm_device()?.counters().miopen_calls, 0);
    Ok(())
}

fn convolve_without_loading_it() -> Result<()> {
    convolve_without_it()?;
    assert!(!fs::read_to_string("/proc/self/maps")?.contains("libMIOpen"));
    Ok(())
}

#[test]
fn it_is_not_looked_for_by_default_or_without_rocblas() {
    let without_rocblas = [("CANDLE_ROCM_BLAS", "off"), ("CANDLE_ROCM_MIOPEN", "on")];
    for variables in [&[][..], &without_rocblas] {
        let stderr = in_child(variables, 0, "", convolve_without_loading_it);
        assert!(!stderr.contains("MIOpen"), "{stderr}");
    }
}

#[test]
fn where_it_is_asked_for_and_missing_there_is_one_notice() {
    let root = tempfile::tempdir().unwrap();
    let lib = root.path().join("lib");
    fs::create_dir(&lib).unwrap();
    for file in testbed_library("").read_dir().unwrap().flatten() {
        if !file.file_name().to_string_lossy().contains("MIOpen") {
            symlink(file.path(), lib.join(file.file_name())).unwrap();
        }
    }
    let variables = [
        ("CANDLE_SIM_ARCH", "gfx1100"),
        ("CANDLE_ROCM_MIOPEN", "on"),
        ("ROCM_PATH", root.path().to_str().unwrap()),
    ];
    let stderr = in_child(&variables, 0, NOTICE, convolve_without_loading_it);
    assert_eq!(stderr.matches(NOTICE).count(), 1, "{stderr}");
}

/// Where it is not installed, this sees only that.
#[test]
fn a_convolution_that_it_has_no_kernel_for() {
    let says = match testbed_library("libMIOpen.so.1").exists() {
        true => "the convolutions that MIOpen fails",
        false => NOTICE,
    };
    let variables = [
        ("CANDLE_SIM_ARCH", "gfx1100"),
        ("CANDLE_ROCM_MIOPEN", "on"),
        ("MIOPEN_DEBUG_CONV_DIRECT", "0"),
        ("MIOPEN_DEBUG_CONV_GEMM", "0"),
        ("MIOPEN_DEBUG_CONV_IMPLICIT_GEMM", "0"),
        ("MIOPEN_DEBUG_CONV_WINOGRAD", "0"),
    ];
    let stderr = in_child(&variables, 0, says, convolve_without_it);
    assert_eq!(stderr.matches(says).count(), 1, "{stderr}");
}

#[test]
fn a_mode_that_means_nothing_is_an_error() {
    in_child(&[("CANDLE_ROCM_MIOPEN", "yes")], 0, "", || {
        assert_error(Device::new_rocm(0), "CANDLE_ROCM_MIOPEN is \"yes\"");
        Ok(())
    });
}
