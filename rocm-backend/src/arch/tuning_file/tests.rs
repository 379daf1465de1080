use super::*;
use proptest::prelude::*;

fn radeon() -> Arch {
    let mut arch = Arch::new("gfx1100", 32, 48);
    (arch.rocm.major, arch.rocm.uses_hipblaslt) = (6, Some(false));
    arch
}

fn values(tuning: &Tuning) -> Vec<(&'static str, Value)> {
    Vec::from_iter((tuning.tunables().into_iter()).map(|it| (it.key, it.value)))
}

fn refusal(text: &str) -> Unfit {
    read(text, &radeon()).expect_err(text)
}

/// The samples are never edited after a release: see the promises in the module's header.
#[test]
fn files_of_the_first_format_open_whole() {
    for sample in [include_str!("least_1.toml"), include_str!("most_1.toml")] {
        let found = values(&read(sample, &radeon()).unwrap());
        let mut file: Table = sample.parse().unwrap();
        file.retain(|family, _| !["format", MACHINE].contains(&family));
        for (family, fields) in &file {
            for (field, value) in fields.as_table().unwrap() {
                let key = &*format!("{family}.{field}");
                let is_read = found.contains(&(key, value.clone()));
                assert!(is_read || RETIRED.contains(&key), "{key}");
            }
        }
    }
}

#[test]
fn defaults_and_candidates_are_in_range_and_survive_a_file() {
    for name in ["gfx906", "gfx942", "gfx1030", "gfx1100", "gfx1201"] {
        let arch = Arch::new(name, 32, 48);
        for tunable in Tuning::new(&arch).tunables() {
            let ends = tunable.limits.iter().chain([&tunable.value]);
            for value in ends.chain(&tunable.candidates) {
                let mut tuning = Tuning::new(&arch);
                tuning.set(tunable.key, value).unwrap();
                let text = write(&tuning, &arch);
                let back = values(&read(&text, &arch).unwrap());
                assert!(back == values(&tuning) && back.contains(&(tunable.key, value.clone())));
                assert_eq!(text.matches('[').count() == 1, *value == tunable.value);
            }
        }
    }
}

#[test]
fn a_value_out_of_range_is_refused_by_name() {
    for tunable in Tuning::new(&radeon()).tunables() {
        let mut wrong =
            Vec::from(["1.5", "\"many\"", "[1]", "{}", "-1", "1979-05-27"].map(String::from));
        if let [Value::Integer(least), Value::Integer(most)] = tunable.limits {
            wrong.extend([least - 1, most + 1, i64::MAX].map(|it| it.to_string()));
        }
        for value in wrong {
            let reason = refusal(&format!("{} = {value}", tunable.key)).to_string();
            assert!(
                reason.contains(tunable.key) && reason.contains("must be"),
                "{reason}"
            );
        }
    }
}

#[test]
fn a_file_as_people_save_it_reads_the_same() {
    let mut tuning = Tuning::new(&radeon());
    (tuning.blas.f16, tuning.general.scratch_bytes) = (false, 16 << 20);
    let ours = write(&tuning, &radeon());
    for text in [
        &*format!("\u{feff}{}", ours.replace('\n', "\r\n")),
        &ours.replace('\n', " \t# déjà vu\n\n  "),
        ours.trim_end(),
        "[general]\nscratch_bytes=16_777_216\n[measured_on]\ntarget='gfx1100'\n[blas]\nf16=false",
        "blas.f16 = false\ngeneral = { scratch_bytes = 0x1000000 }",
    ] {
        assert_eq!(
            values(&read(text, &radeon()).unwrap()),
            values(&tuning),
            "{text}"
        );
    }
}

#[test]
fn each_kind_of_unfit_file_is_told_apart() {
    let ours = write(&Tuning::new(&radeon()), &radeon());
    for (from, to, says) in [
        (
            "gfx1100",
            "gfx1201",
            "another GPU: `measured_on.target` is \"gfx1201\"",
        ),
        (
            "48",
            "42",
            "another GPU: `measured_on.multiprocessors` is 42, and here 48",
        ),
        (
            "rocm = 6",
            "rocm = 7",
            "another ROCm: `measured_on.rocm` is 7, and here 6",
        ),
        (
            "false",
            "true",
            "another ROCm: `measured_on.hipblaslt` is true",
        ),
        (
            "rocm = 6",
            "rocm = 6.4",
            "`measured_on.rocm` must be a value like 6",
        ),
        (
            "format = 1",
            "format = 2\nnew = 1",
            "`format` is 2, which needs a later release",
        ),
        ("format = 1", "format = 0", "`format` must be 1"),
        ("format = 1", "f32 = true", "`f32` is in no [section]"),
        ("format = 1", "blas.f8 = true", "no key `blas.f8`"),
        (
            "\n",
            "\r",
            "line 1 is not TOML: it has a stray control character",
        ),
        ("[measured_on]", "[measured_on", "line 4 is not TOML"),
        (
            "rocm = 6",
            "rocm = 6\nrocm = 6",
            "line 8 is not TOML: duplicate key `rocm`",
        ),
    ] {
        let reason = refusal(&ours.replace(from, to)).to_string();
        assert!(reason.contains(says) && !reason.contains('\n'), "{reason}");
    }
    let nested = format!("a = {}", "[".repeat(30_000));
    assert!(matches!(refusal(&nested), Unfit::Damaged(_)));
}

#[test]
fn a_retired_key_is_passed_over() {
    let tuning = read_without(&["blas.f8"], "[blas]\nf8 = 3\nf16 = false", &radeon());
    assert!(!tuning.unwrap().blas.f16);
}

proptest! {
    #[test]
    fn a_mangled_file_is_read_or_refused_in_one_line(at in any::<prop::sample::Index>(), cut in 0..9usize, put in "(?s).{0,6}") {
        let mut text = String::from(include_str!("most_1.toml"));
        let at = at.index(text.len());
        text.replace_range(at..text.len().min(at + cut), &put);
        if let Err(unfit) = read(&text, &radeon()) {
            prop_assert!(!unfit.to_string().contains(char::is_control), "{unfit}");
        }
    }
}
