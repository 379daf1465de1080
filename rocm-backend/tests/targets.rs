//! How the build chooses its targets. A build script can hold no tests of its own.

#[path = "../../candle-kernels/build/hip/targets.rs"]
mod targets;

thread_local!(static VALUE: std::cell::Cell<&'static str> = const { std::cell::Cell::new("") });

/// Stands for the build script's reading of the environment.
fn variable(_: &str) -> Option<String> {
    Some(VALUE.get().into())
}

fn choose(value: &'static str) -> Result<Vec<String>, String> {
    VALUE.set(value);
    targets::compile_each(|_| Ok(()))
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

#[test]
fn a_generic_target_is_a_target() {
    assert_eq!(choose("gfx11-generic").unwrap(), ["gfx11-generic"]);
}

#[test]
fn only_a_named_target_can_fail_the_build() {
    let unnamed = choose("").unwrap();
    let (unknown, others) = unnamed.split_last().unwrap();
    let compile = |target: &str| match target == unknown {
        true => Err("invalid target ID".to_owned()),
        false => Ok(()),
    };
    assert_eq!(targets::compile_each(compile).unwrap(), others);

    VALUE.set(unknown.clone().leak());
    let error = targets::compile_each(compile).unwrap_err();
    assert!(error.contains(unknown) && error.contains("invalid target ID"));
}
