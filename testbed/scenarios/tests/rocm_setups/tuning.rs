//! Which tuning file a program runs with.

use crate::in_child;
use crate::rocblas::by_rocblas;
use candle_core::Device;
use std::{env, fs};

/// By default, rocBLAS gets f32 on this target.
const WITHOUT_ROCBLAS: &str = "[measured_on]\ntarget = 'gfx1100'\n[blas]\nf32 = false\n";

#[test]
fn a_test_does_not_read_the_developers_file() {
    assert_eq!(env::var("CANDLE_ROCM_TUNING").unwrap(), "off");
}

#[test]
fn the_file_decides_and_the_variables_override_it() {
    let home = tempfile::tempdir().unwrap();
    let at = |path: &str| home.path().join(path).to_str().unwrap().to_owned();
    fs::create_dir_all(at(".config/candle-rocm/tuning")).unwrap();
    fs::write(
        at(".config/candle-rocm/tuning/gfx1100-48.toml"),
        WITHOUT_ROCBLAS,
    )
    .unwrap();
    fs::write(at("named"), WITHOUT_ROCBLAS).unwrap();
    let (config, named, nothing) = (at(".config"), at("named"), at("nothing"));
    for (variables, by) in [
        (
            &[("HOME", &*at("")), ("XDG_CONFIG_HOME", "relative")][..],
            "ours",
        ),
        (&[("XDG_CONFIG_HOME", &config)], "ours"),
        (&[("XDG_CONFIG_HOME", &nothing)], "rocBLAS"),
        (
            &[("XDG_CONFIG_HOME", &config), ("CANDLE_ROCM_TUNING", "off")],
            "rocBLAS",
        ),
        (
            &[("XDG_CONFIG_HOME", &config), ("CANDLE_ROCM_BLAS", "on")],
            "rocBLAS",
        ),
        (&[("CANDLE_ROCM_TUNING", &named)], "ours"),
    ] {
        let machine = [("CANDLE_SIM_ARCH", "gfx1100"), ("CANDLE_ROCM_TUNING", "")];
        in_child(
            &[&machine, variables].concat(),
            0,
            &format!("by {by}"),
            || {
                let is_rocblas = by_rocblas(&Device::new_rocm(0)?)?;
                eprintln!("by {}", if is_rocblas { "rocBLAS" } else { "ours" });
                Ok(())
            },
        );
    }
    assert!(!fs::exists(nothing).unwrap());
}

#[test]
fn an_unfit_file_gives_one_notice_and_the_defaults() {
    let folder = tempfile::tempdir().unwrap();
    let utf16 = Vec::from_iter(
        "\u{feff}format = 1"
            .encode_utf16()
            .flat_map(u16::to_le_bytes),
    );
    let with = |from, to: &str| Some(WITHOUT_ROCBLAS.replace(from, to).into_bytes());
    for (name, bytes, says) in [
        ("foreign", with("gfx1100", "gfx942"), "another GPU"),
        ("stale", with("[blas]", "rocm = 5\n[blas]"), "another ROCm"),
        (
            "range",
            with("false", "false\n[general]\nreduce_loads = 0"),
            "`general.reduce_loads` is 0",
        ),
        ("utf16", Some(utf16), "UTF-8"),
        (
            "large",
            with("[blas]", &format!("{}[blas]", "\n".repeat(70_000))),
            "at most 64 KiB",
        ),
        ("/dev/zero", None, "not a plain file"),
        ("missing", None, "No such file"),
    ] {
        let path = folder.path().join(name);
        if let Some(bytes) = bytes {
            fs::write(&path, bytes).unwrap();
        }
        let variables = [
            ("CANDLE_SIM_ARCH", "gfx1100"),
            ("CANDLE_ROCM_TUNING", path.to_str().unwrap()),
        ];
        let stderr = in_child(&variables, 0, says, || {
            assert!(by_rocblas(&Device::new_rocm(0)?)? && by_rocblas(&Device::new_rocm(0)?)?);
            Ok(())
        });
        assert_eq!(
            stderr.matches("runs with the default tuning").count(),
            1,
            "{stderr}"
        );
    }
}
