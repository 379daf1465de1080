//! Reads kernel names out of CUDA sources. Macros form most of them, so `cc` preprocesses first.

use anyhow::{ensure, Context, Result};
use candle_overlay::Tree;
use std::collections::BTreeSet;
use std::io::Write;
use std::process::{Command, Stdio};

/// Every kernel that a build for a recent GPU has. A template counts once.
pub fn kernels(sources: &Tree) -> Result<BTreeSet<String>> {
    let mut kernels = BTreeSet::new();
    for path in sources.paths() {
        if !path.ends_with(".cu") && !path.ends_with(".cuh") {
            continue;
        }
        // A header is read on its own, so an includer takes only its macros.
        let mut text = String::new();
        for line in sources.text(path)?.lines() {
            text += &included_macros(line, path, sources)?.unwrap_or_else(|| format!("{line}\n"));
        }
        let code = preprocess(&text, &[]).with_context(|| format!("cannot preprocess {path}"))?;
        kernels.extend(names(&code).map(plain));
    }
    Ok(kernels)
}

/// Spells each type in one way, and drops the ending that gives a number of rows.
fn plain(name: &str) -> String {
    let mut name = name
        .to_lowercase()
        .replace("fp8", "f8")
        .replace("f8_", "f8");
    for bits in 2..=8 {
        name = name.replace(&format!("q{bits}_k"), &format!("q{bits}k"));
    }
    let ending = ["_plain", "_cuda"].iter().find_map(|mark| name.find(mark));
    name.truncate(ending.unwrap_or(name.len()));
    name
}

/// `None` if `line` is no `#include`. CUDA's own headers define no kernel, and count as empty.
fn included_macros(line: &str, includer: &str, sources: &Tree) -> Result<Option<String>> {
    let Some(name) = include(line) else {
        return Ok(None);
    };
    let folder = includer.rsplit_once('/').map_or("", |(folder, _)| folder);
    let Ok(header) = sources.text(&format!("{folder}/{name}")) else {
        return Ok(Some(String::new()));
    };
    let lines: Vec<&str> = header.lines().filter(|l| include(l).is_none()).collect();
    preprocess(&lines.join("\n"), &["-dM"]).map(Some)
}

fn include(line: &str) -> Option<&str> {
    let directive = line.trim_start().strip_prefix('#')?.trim_start();
    let argument = directive.strip_prefix("include")?;
    argument.split(['"', '<', '>']).nth(1)
}

fn preprocess(text: &str, options: &[&str]) -> Result<String> {
    let mut cc = Command::new("cc")
        .args(["-E", "-P", "-w", "-nostdinc", "-xc", "-"])
        .args(["-D__CUDA_ARCH__=900", "-D__launch_bounds__(...)="])
        .args(options)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start the C compiler `cc`")?;
    let mut stdin = cc.stdin.take().context("cc has no input")?;
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(text.as_bytes()));
        cc.wait_with_output()
    })?;
    ensure!(output.status.success(), "cc failed");
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The last word before the parameters of each `__global__` function.
fn names(code: &str) -> impl Iterator<Item = &str> {
    let declarations = code.split("__global__").skip(1);
    declarations.filter_map(|rest| rest.split('(').next()?.split_whitespace().last())
}

#[test]
fn names_come_from_macros_and_live_code_only() -> Result<()> {
    let source = "#define OP(T) extern \"C\" __global__ void neg_##T(T *x) {}\n\
        OP(f32) OP(f16)\n\
        // OP(f64)\n\
        #if __CUDA_ARCH__ >= 800\n\
        template <int N> static __global__ void __launch_bounds__(N * (1 + 1), 1)\n\
        tiled(int n) {}\n\
        #endif\n\
        __device__ void helper() {}\n";
    let code = preprocess(source, &[])?;
    let found: Vec<&str> = names(&code).collect();
    assert_eq!(found, ["neg_f32", "neg_f16", "tiled"]);
    Ok(())
}
