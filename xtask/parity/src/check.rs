//! Holds each upstream kernel against the rules, our op table and our tests.

use crate::cuda::Kernel;
use crate::rules::Rule;
use anyhow::{ensure, Result};
use kernel_table::DType;
use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::slice;

/// How many kernels each rule accounts for, or an error that lists everything amiss.
pub fn check(
    upstream: &[Kernel],
    rules: &[Rule],
    ours: &HashSet<String>,
    checkout: &Path,
) -> Result<Vec<usize>> {
    let mut counts = vec![0; rules.len()];
    let mut problems = Vec::new();
    let mut used = HashSet::new();
    for Kernel { file, name } in upstream {
        let (plain, formats) = take_format(name);
        let (stem, dtypes) = split(&plain);
        let found = rules.iter().enumerate().find_map(|(index, rule)| {
            let matches = |key: &&&str| {
                **key == stem || *key == file || key.ends_with('/') && file.starts_with(*key)
            };
            Some((index, rule, *keys(rule).iter().find(matches)?))
        });
        let Some((index, rule, key)) = found else {
            problems.push(format!("{name} of {file} is neither covered nor listed"));
            continue;
        };
        counts[index] += 1;
        used.insert(key);
        if let Rule::Covered {
            ours: form, prefix, ..
        } = rule
        {
            let needed = fill(form, stem.strip_prefix(prefix).unwrap_or(&stem), &dtypes);
            let mut each = formats
                .iter()
                .map(|format| needed.replace("{format}", format));
            if let Some(needed) = each.find(|needed| !ours.contains(needed)) {
                problems.push(format!("{name} needs {needed}, which the op table lacks"));
            }
        }
    }
    for rule in rules {
        let unused = keys(rule).iter().filter(|key| !used.contains(*key));
        problems.extend(unused.map(|key| format!("{key} matches no upstream kernel")));
        match rule {
            Rule::Covered { test, .. } if !test_exists(test, checkout) => {
                problems.push(format!("the test {test} does not exist, or is ignored"));
            }
            _ => {}
        }
    }
    ensure!(problems.is_empty(), problems.join("\n"));
    Ok(counts)
}

fn keys(rule: &Rule) -> &'static [&'static str] {
    match rule {
        Rule::Covered { stems, .. } => stems,
        Rule::Listed { what, .. } => what,
    }
}

/// `mmvq_gguf_q4_k_f16_plain_cuda3` gives `mmvq_gguf_{format}_f16` and `q4_k`. A name with no
/// format gives them all.
fn take_format(name: &str) -> (String, &'static [&'static str]) {
    const FORMATS: &[&str] = &[
        "q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "q8_k",
    ];
    // What follows these is a number of rows, which our kernels take as an argument.
    let plain = ["_plain", "_cuda"]
        .iter()
        .find_map(|mark| name.split_once(mark));
    let plain = plain.map_or(name, |(before, _)| before).to_lowercase();
    for format in FORMATS {
        for spelling in [format.to_string(), format.replace('_', "")] {
            if plain.contains(&spelling) {
                return (
                    plain.replace(&spelling, "{format}"),
                    slice::from_ref(format),
                );
            }
        }
    }
    (name.to_owned(), FORMATS)
}

/// `is_u32_f8_e4m3` gives `is` and two dtypes.
fn split(name: &str) -> (String, Vec<DType>) {
    // Upstream spells this type in two ways.
    let name = name
        .replace("fp8_e4m3", "f8e4m3")
        .replace("f8_e4m3", "f8e4m3");
    let (mut stem, mut dtypes) = (name.as_str(), Vec::new());
    while let Some((rest, last)) = stem.rsplit_once('_') {
        let Some(dtype) = DType::ALL.into_iter().find(|dtype| dtype.name() == last) else {
            break;
        };
        dtypes.insert(0, dtype);
        stem = rest;
    }
    (stem.to_owned(), dtypes)
}

fn fill(form: &str, op: &str, dtypes: &[DType]) -> String {
    let name = form.replace("{op}", op);
    let (Some(first), Some(last)) = (dtypes.first(), dtypes.last()) else {
        return name;
    };
    name.replace("{type}", last.name())
        .replace("{bits}", last.bits().name())
        .replace("{first}", first.name())
        .replace("{first_size}", &(8 * first.size()).to_string())
}

fn test_exists(test: &str, checkout: &Path) -> bool {
    let find = || {
        let (package, path) = test.split_once('/')?;
        let (module, function) = path.split_once("::")?;
        let file = |program| checkout.join(format!("{package}/tests/{program}/{module}.rs"));
        let read = |program| fs::read_to_string(file(program)).ok();
        let source = read("rocm_ops").or_else(|| read("rocm_quantized"));
        let source = source.or_else(|| read("rocm_fused"))?;
        let (before, _) = source.split_once(&format!("\nfn {function}("))?;
        let attributes = before.rsplit("\n\n").next()?;
        Some(attributes.contains("#[test]") && !attributes.contains("#[ignore"))
    };
    find().unwrap_or(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(kernel: &str, our_kernel: &str, test_source: &str) -> Result<Vec<usize>> {
        let checkout = tempfile::tempdir()?;
        let tests = checkout.path().join("core/tests/rocm_ops");
        fs::create_dir_all(&tests)?;
        fs::write(tests.join("unary.rs"), test_source)?;
        let rule = Rule::Covered {
            stems: &["uneg"],
            ours: "unary_{op}_{type}",
            prefix: "u",
            test: "core/unary::negates",
        };
        let kernel = Kernel {
            file: "unary.cu".into(),
            name: kernel.into(),
        };
        check(
            &[kernel],
            &[rule],
            &[our_kernel.into()].into(),
            checkout.path(),
        )
    }

    #[test]
    fn a_block_format_is_found_in_each_spelling() {
        for (name, plain) in [
            ("get_rows_q4_K", "get_rows_{format}"),
            ("moe_q4k_q8_1", "moe_{format}_q8_1"),
            ("mmvq_q4_k_f16_plain_cuda3", "mmvq_{format}_f16"),
        ] {
            assert_eq!(take_format(name), (plain.to_owned(), &["q4_k"][..]));
        }
        assert_eq!(take_format("mul_mat_q").1.len(), 11);
    }

    #[test]
    fn a_kernel_needs_a_rule_an_instance_and_a_test() {
        let (ours, test) = ("unary_neg_f8e4m3", "#[test]\nfn negates() {}");
        assert_eq!(outcome("uneg_fp8_e4m3", ours, test).unwrap(), [1]);
        let ignored = format!("#[ignore]\n{test}");
        for (kernel, test, problem) in [
            ("uabs_f32", test, "uabs_f32 of unary.cu is neither"),
            ("uabs_f32", test, "uneg matches no upstream kernel"),
            ("uneg_f32", test, "needs unary_neg_f32"),
            ("uneg_fp8_e4m3", "\nfn negates() {}", "does not exist"),
            ("uneg_fp8_e4m3", &ignored, "is ignored"),
        ] {
            let error = outcome(kernel, ours, test).unwrap_err().to_string();
            assert!(error.contains(problem), "{error}");
        }
    }
}
