//! How the build reads `CANDLE_ROCM_ARCH`. A build script can hold no tests of its own.

#[path = "../../candle-kernels/build/hip/targets.rs"]
mod targets;

thread_local!(static VALUE: std::cell::Cell<&'static str> = const { std::cell::Cell::new("") });

/// Stands for the build script's reading of the environment.
fn variable(_: &str) -> Option<String> {
    Some(VALUE.get().into())
}

fn choose(value: &'static str) -> Result<Vec<String>, String> {
    VALUE.set(value);
    targets::choose()
}

#[test]
fn any_separator_case_and_feature_will_do() {
    for list in [
        "gfx1100,gfx90a",
        "GFX90A;gfx1100;",
        " gfx90a:sramecc+:xnack- gfx1100, gfx90a",
    ] {
        assert_eq!(choose(list).unwrap(), ["gfx1100", "gfx90a"], "{list}");
    }
}

#[test]
fn a_value_that_is_no_target_is_named() {
    for (list, word) in [
        ("gfx1100,11.0.0", "11.0.0"),
        ("--help", "--help"),
        ("gfx90a :xnack-", ":xnack-"),
    ] {
        assert!(
            choose(list).unwrap_err().contains(&format!("{word:?}")),
            "{list}"
        );
    }
}
