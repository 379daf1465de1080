//! How the build chooses its targets.

use kernel_table::build::targets::compile_each;

fn choose(named: &str) -> Result<Vec<String>, String> {
    compile_each(named, |_| Ok(()))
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
    assert_eq!(compile_each("", compile).unwrap(), others);

    let error = compile_each(unknown, compile).unwrap_err();
    assert!(error.contains(unknown) && error.contains("invalid target ID"));
}
