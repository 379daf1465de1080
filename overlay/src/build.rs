//! What the overlay crates' build scripts call.

use crate::{patch, Tree, Upstream};
use anyhow::{ensure, Context, Result};
use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// Cargo silences a registry crate's warnings, but not those of code included in a path crate.
const SILENCE: &str = "#[allow(warnings, clippy::all)]";
const IN_CHILD: &str = "CANDLE_OVERLAY_RUN_UPSTREAM_SCRIPT";

/// Writes the patched upstream of the crate being built to `OUT_DIR/upstream`, with:
///
/// - `src/lib.rs` fit for `include!`, and its crate documentation moved to `docs.md`;
/// - `tests.rs`, which declares each of upstream's integration tests as a module.
pub fn prepare() -> Result<()> {
    let upstream = Upstream::named(&variable("CARGO_PKG_NAME")?)?;
    let patches = Path::new(&variable("CARGO_MANIFEST_DIR")?).join("patches");
    println!("cargo::rerun-if-changed=patches");
    let root = upstream_folder()?;
    let mut tree = patch::apply(&upstream.sources()?, &Tree::read(&patches)?)?;
    make_includable(&mut tree)?;
    gather_tests(&mut tree, &root)?;
    tree.write(&root)
}

/// Does [`prepare`], then `script`, which does the work of upstream's build script in another way.
/// It is given upstream's folder.
pub fn prepare_and_stand_in(script: fn(&Path) -> Result<()>) -> Result<()> {
    prepare()?;
    script(&upstream_folder()?)
}

/// Writes the published `build.rs` of the crate `name` to `OUT_DIR/upstream`.
///
/// A build script cannot `include!` what it has yet to unpack, so a build dependency does it.
pub fn unpack_script(name: &str) -> Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let mut tree = Upstream::named(name)?.sources()?;
    tree.0.retain(|path, _| path == "build.rs");
    tree.write(&upstream_folder()?)
}

/// Does [`prepare`], then runs upstream's build script as if upstream's folder were the crate.
///
/// The script runs in a second process of the calling program, so call this first in `main`. That
/// lets us drop the paths that it asks cargo to watch: cargo would look for them in our folder,
/// find them missing, and rebuild every time.
pub fn prepare_and_run<E>(script: fn() -> Result<(), E>) -> Result<()>
where
    anyhow::Error: From<E>,
{
    if env::var_os(IN_CHILD).is_some() {
        script()?;
        std::process::exit(0);
    }
    prepare()?;
    let root = upstream_folder()?;
    let output = Command::new(env::current_exe()?)
        .env(IN_CHILD, "1")
        .env("CARGO_MANIFEST_DIR", &root)
        .current_dir(&root)
        .stderr(Stdio::inherit())
        .output()
        .context("cannot start upstream's build script")?;
    for line in String::from_utf8_lossy(&output.stdout).lines() {
        if !watches_upstream(line, &root) {
            println!("{line}");
        }
    }
    ensure!(output.status.success(), "upstream's build script failed");
    Ok(())
}

pub(crate) fn watches_upstream(line: &str, root: &Path) -> bool {
    let directive = line.strip_prefix("cargo:").unwrap_or_default();
    let directive = directive.trim_start_matches(':');
    let path = directive.strip_prefix("rerun-if-changed=");
    path.is_some_and(|path| root.join(path).starts_with(root))
}

/// `include!` takes no inner attributes, which `//!` comments are. Line numbers are kept.
pub(crate) fn make_includable(tree: &mut Tree) -> Result<()> {
    let (mut docs, mut code) = (String::new(), String::new());
    for line in tree.text("src/lib.rs")?.lines() {
        if let Some(text) = line.strip_prefix("//!") {
            docs += text.strip_prefix(' ').unwrap_or(text);
            docs.push('\n');
        } else if line.starts_with("mod ") || line.starts_with("pub mod ") {
            code += &format!("{SILENCE} {line}");
        } else if !line.starts_with("#![allow(clippy::") {
            code += line;
        }
        code.push('\n');
    }
    tree.set("src/lib.rs", code);
    tree.set("docs.md", docs);
    Ok(())
}

/// Makes one test binary of many, because linking is most of their build time.
pub(crate) fn gather_tests(tree: &mut Tree, root: &Path) -> Result<()> {
    let in_tests = tree.paths().filter(|path| path.starts_with("tests/"));
    let (sources, data): (Vec<_>, Vec<_>) =
        (in_tests.map(str::to_owned)).partition(|path| path.ends_with(".rs"));
    let literal = |path: &str| format!("{:?}", root.join(path).to_string_lossy());
    let mut modules = String::new();
    for source in &sources {
        let name = &source["tests/".len()..source.len() - ".rs".len()];
        modules += &format!("{SILENCE} #[path = {}] mod {name};\n", literal(source));
        let mut text = tree.text(source)?.to_owned();
        // The file was a crate's root and is now a module.
        text = text.replace("crate::", &format!("crate::{name}::"));
        // Cargo runs tests in our folder, and they open their data by relative path.
        for file in &data {
            text = text.replace(&format!("{file:?}"), &literal(file));
        }
        tree.set(source, text);
    }
    tree.set("tests.rs", modules);
    Ok(())
}

fn upstream_folder() -> Result<PathBuf> {
    Ok(Path::new(&variable("OUT_DIR")?).join("upstream"))
}

fn variable(name: &str) -> Result<String> {
    env::var(name).with_context(|| format!("cannot read {name}, which cargo gives a build script"))
}
