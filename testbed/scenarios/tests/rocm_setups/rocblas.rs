//! Where rocBLAS would abort, fail or vary, the product is right all the same.

use crate::{assert_error, assert_right_product, in_child, testbed_library, zeros};
use anyhow::Result;
use candle_core::{DType, Device};
use rocm_backend::probe;
use std::ffi::c_void;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

/// Checks a product, and says whether rocBLAS computed it.
pub fn by_rocblas(device: &Device) -> Result<bool> {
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
    for (library, target) in ["rocblas", "hipblaslt"]
        .into_iter()
        .flat_map(|it| [(it, "gfx1100"), (it, "gfx1201")])
    {
        let index = &format!("{library}/library/TensileLibrary_lazy_{target}.dat");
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

#[test]
fn it_gets_the_types_that_it_is_fast_for_unless_it_is_turned_on_or_off() {
    for mode in ["auto", "on", "OFF"] {
        let variables = [("CANDLE_SIM_ARCH", "gfx1100"), ("CANDLE_ROCM_BLAS", mode)];
        in_child(&variables, 0, "", || {
            let (device, mode) = (Device::new_rocm(0)?, env::var("CANDLE_ROCM_BLAS")?);
            assert_eq!(by_rocblas(&device)?, mode != "OFF");
            let before = device.as_rocm_device()?.counters().blas_calls;
            assert_right_product(&device, 33, DType::F64)?;
            let calls = device.as_rocm_device()?.counters().blas_calls - before;
            assert_eq!(calls, u64::from(mode == "on"));
            let is_loaded = fs::read_to_string("/proc/self/maps")?.contains("librocblas");
            assert_eq!(is_loaded, mode != "OFF");
            Ok(())
        });
    }
}

#[test]
fn a_mode_that_means_nothing_is_an_error() {
    in_child(&[("CANDLE_ROCM_BLAS", "0")], 0, "", || {
        let says = "CANDLE_ROCM_BLAS is \"0\", but must be `auto` or `on` or `off`";
        assert_error(Device::new_rocm(0), says);
        Ok(())
    });
}

#[test]
fn rdna4_gives_it_halves_only_where_hipblaslt_takes_them() {
    let root = tempfile::tempdir().unwrap();
    if !crate::is_child() {
        install_with_hipblaslt(root.path());
    }
    let amds = ("ROCM_PATH", root.path().to_str().unwrap());
    for others in [
        &[amds, ("EXPECTED", "halves")][..],
        &[amds, ("ROCBLAS_USE_HIPBLASLT", "0")],
        &[],
    ] {
        in_child(
            &[&[("CANDLE_SIM_ARCH", "gfx1201")], others].concat(),
            0,
            "",
            || {
                let blas = probe::setup(&probe::gpus()?[0])?.target().tuning.blas;
                let has_halves = env::var("EXPECTED").is_ok();
                assert_eq!(
                    [blas.f32, blas.f16, blas.bf16],
                    [false, has_halves, has_halves]
                );
                Ok(())
            },
        );
    }
}
