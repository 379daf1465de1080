//! Where rocBLAS would abort, fail or vary, the product is right all the same.

use crate::{assert_error, assert_right_product, in_child, testbed_library, zeros};
use anyhow::Result;
use candle_core::{DType, Device};
use std::ffi::c_void;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

/// Checks a product, and says whether rocBLAS computed it.
fn by_rocblas(device: &Device) -> Result<bool> {
    let calls = || Ok::<_, candle_core::Error>(device.as_rocm_device()?.counters().blas_calls);
    let before = calls()?;
    assert_right_product(device, 33, DType::F32)?;
    Ok(calls()? > before)
}

#[test]
fn only_the_first_target_to_use_it_keeps_it() {
    let gpus = ("CANDLE_SIM_ARCH", "gfx1100,gfx90a,gfx90a");
    in_child(&[gpus], 0, "one target in a process", || {
        for (ordinal, is_served) in [(1, true), (0, false), (2, true)] {
            assert_eq!(by_rocblas(&Device::new_rocm(ordinal)?)?, is_served);
        }
        let other = Device::new_rocm(0)?;
        assert_error(other.as_rocm_device()?.rocblas_handle(), "that is gfx90a");
        Ok(())
    });
}

#[test]
fn its_atomics_are_off() {
    const NOT_ALLOWED: u32 = 0;
    in_child(&[("CANDLE_SIM_ARCH", "gfx1100")], 0, "", || {
        let handle = Device::new_rocm(0)?.as_rocm_device()?.rocblas_handle()?;
        let mut mode = u32::MAX;
        unsafe {
            let rocblas = libloading::Library::new(testbed_library("librocblas.so"))?;
            let get: libloading::Symbol<unsafe extern "C" fn(*mut c_void, &mut u32) -> u32> =
                rocblas.get(b"rocblas_get_atomics_mode")?;
            assert_eq!(get(handle, &mut mode), 0);
        }
        assert_eq!(mode, NOT_ALLOWED);
        Ok(())
    });
}

#[test]
fn a_product_whose_kernel_it_cannot_load() {
    let data = testbed_library("librocblas.so").with_file_name("rocblas");
    let release = data.read_dir().unwrap().next().unwrap().unwrap().path();
    let without_code = tempfile::tempdir().unwrap();
    for file in release.join("library").read_dir().unwrap().flatten() {
        if file.path().extension().is_some_and(|kind| kind == "dat") {
            symlink(file.path(), without_code.path().join(file.file_name())).unwrap();
        }
    }
    let folder = without_code.path().to_str().unwrap();
    let variables = [
        ("CANDLE_SIM_ARCH", "gfx1100"),
        ("ROCBLAS_TENSILE_LIBPATH", folder),
    ];
    in_child(&variables, 0, "the products that rocBLAS fails", || {
        assert!(!by_rocblas(&Device::new_rocm(0)?)?);
        Ok(())
    });
}

/// The testbed's HIP, with stand-ins for AMD's builds of rocBLAS and hipBLASLt.
fn install_with_hipblaslt(root: &Path) {
    let lib = root.join("lib");
    for index in [
        "rocblas/library/TensileLibrary_lazy_gfx1100.dat",
        "hipblaslt/library/TensileLibrary_lazy_gfx1100.dat",
    ] {
        fs::create_dir_all(lib.join(index).parent().unwrap()).unwrap();
        fs::write(lib.join(index), "").unwrap();
    }
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/rocm_setups/stand_ins.c");
    let compile = |file: &str, options: &[&str]| {
        let mut cc = Command::new("cc");
        cc.current_dir(&lib).args(["-shared", "-fPIC", "-o", file]);
        assert!(cc.arg(&source).args(options).status().unwrap().success());
    };
    compile("libhipblaslt.so", &["-DHIPBLASLT"]);
    compile(
        "librocblas.so.4",
        &["-L.", "-lhipblaslt", "-Wl,-rpath,$ORIGIN"],
    );
    symlink("librocblas.so.4", lib.join("librocblas.so.5")).unwrap();
    symlink(
        testbed_library("libamdhip64.so"),
        lib.join("libamdhip64.so.7"),
    )
    .unwrap();
}

#[test]
fn a_hipblaslt_that_cannot_start_is_found_out_first() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().to_str().unwrap();
    if !crate::is_child() {
        install_with_hipblaslt(root.path());
    }
    for (variable, says) in [
        (("STAND_IN_STATUS", "0"), "made a rocBLAS handle"),
        (("STAND_IN_STATUS", "1"), "hipBLASLt, which does not start"),
        (
            ("HIPBLASLT_TENSILE_LIBPATH", path),
            "hipBLASLt, which has no kernels",
        ),
        (
            ("CANDLE_SIM_VRAM", "512"),
            "memory is free again\nmade a rocBLAS handle",
        ),
    ] {
        let variables = [
            ("CANDLE_SIM_ARCH", "gfx1100"),
            ("CANDLE_ROCM_ALLOCATOR", "exact"),
            ("ROCM_PATH", path),
            ("ROCBLAS_USE_HIPBLASLT", "1"),
            variable,
        ];
        in_child(&variables, 0, says, || {
            let device = Device::new_rocm(0)?;
            if env::var("CANDLE_SIM_VRAM").is_ok() {
                let mut most_of_it = Vec::from_iter((0..).map_while(|_| zeros(16, &device).ok()));
                most_of_it.pop();
                device.as_rocm_device()?.release_cached_memory()?;
                assert_right_product(&device, 33, DType::F32)?;
                drop(most_of_it);
                device.as_rocm_device()?.release_cached_memory()?;
                eprintln!("memory is free again");
            }
            assert_right_product(&device, 33, DType::F32)
        });
    }
}
