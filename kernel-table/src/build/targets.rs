//! Chooses the GPU targets to compile for.

use std::collections::BTreeSet;
use std::fs;

/// CDNA2, CDNA3, RDNA2, RDNA3 and RDNA4.
const ONE_PER_FAMILY: [&str; 5] = ["gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1201"];

/// Returns the targets that compiled. Only one that the user named may fail the build: the others
/// are guesses, such as an integrated GPU that the compiler does not know, and hiprtc can serve them.
/// `named` is the value of `CANDLE_ROCM_ARCH`.
pub fn compile_each(
    named: &str,
    compile: impl Fn(&str) -> Result<(), String>,
) -> Result<Vec<String>, String> {
    let named = parse(named)?;
    let defaults = || ONE_PER_FAMILY.map(String::from).into();
    let mut choices = [named.clone(), present()].into_iter();
    let targets = choices.find(|targets| !targets.is_empty());
    let mut compiled = Vec::new();
    for target in targets.unwrap_or_else(defaults) {
        match compile(&target) {
            Ok(()) => compiled.push(target),
            Err(why) if named.contains(&target) => {
                return Err(format!(
                    "cannot compile for {target}, which CANDLE_ROCM_ARCH names: {why}"
                ))
            }
            Err(why) => println!(
                "cargo:warning=the kernels for {target} will be compiled when they are first \
                 used, because {}",
                why.lines().next().unwrap_or_default()
            ),
        }
    }
    Ok(compiled)
}

/// Features such as `:xnack-` are dropped: code built without them runs with either setting.
fn parse(list: &str) -> Result<BTreeSet<String>, String> {
    let words = list
        .split([',', ';', ' ', '\t', '\n'])
        .filter(|word| !word.is_empty());
    words
        .map(|word| {
            let target = word.split(':').next().unwrap_or(word).to_lowercase();
            let plain = target
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
            if plain && target.starts_with(|c: char| c.is_ascii_alphabetic()) {
                Ok(target)
            } else {
                Err(format!(
                    "CANDLE_ROCM_ARCH holds {word:?}, which is no target such as gfx1100"
                ))
            }
        })
        .collect()
}

/// The kernel driver lists a target as a decimal number: 90010 is gfx90a, and 0 is a CPU.
fn present() -> BTreeSet<String> {
    let nodes = fs::read_dir("/sys/class/kfd/kfd/topology/nodes")
        .into_iter()
        .flatten()
        .flatten();
    nodes
        .filter_map(|node| {
            let properties = fs::read_to_string(node.path().join("properties")).ok()?;
            let version = properties
                .lines()
                .find_map(|l| l.strip_prefix("gfx_target_version "))?;
            let version: u32 = version
                .trim()
                .parse()
                .ok()
                .filter(|&version| version != 0)?;
            Some(format!(
                "gfx{}{:x}{:x}",
                version / 10000,
                version / 100 % 100,
                version % 100
            ))
        })
        .collect()
}
