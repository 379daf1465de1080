//! `make example` and `make test-examples`: upstream's examples, built with `rocm`.

use crate::fork::cargo_toml::{strings, Manifest};
use crate::overlay::opened;
use crate::paths::target_folder;
use crate::process::{cargo, execute, four_gpus, with_gpu};
use crate::references::python;
use crate::run::{announce, exit_on_failure, has_gpu};
use crate::{ecosystem, host};
use anyhow::{bail, Context, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use toml_edit::Item;

/// The feature of the examples that take several GPUs.
const MULTIPROCESS: &str = "multiprocess";

#[derive(clap::Args)]
pub struct Args {
    /// One of Candle's examples, such as bert
    name: String,
    /// Features beyond `rocm` and those that the example requires, such as rocm-flash-attn
    #[arg(long, value_delimiter = ',')]
    features: Vec<String>,
    /// The example's own arguments
    #[arg(last = true)]
    arguments: Vec<OsString>,
}

pub fn run(args: Args) -> Result<()> {
    let examples = Examples::open()?;
    let mut features = examples.features_of(&args.name)?.to_vec();
    features.extend(args.features);
    let on_gpu = has_gpu()?;
    announce(on_gpu);
    let launcher = match !on_gpu && features.iter().any(|it| it == MULTIPROCESS) {
        true => on_simulated_gpus()?,
        false => with_gpu(on_gpu, cargo().get_program())?,
    };
    let mut command = examples.cargo(launcher, "run", features)?;
    command.args(["--example", &args.name, "--"]);
    exit_on_failure(command.args(args.arguments).status()?);
    Ok(())
}

/// Checks that all compile, and runs those that `testbed/ecosystem/test_examples.py` names.
pub fn test() -> Result<()> {
    host::require(&[
        ("espeak-ng", "espeak-ng"),
        ("sox", "sox"),
        ("pkg-config", "pkg-config"),
    ])?;
    if execute(Command::new("pkg-config").arg("alsa")).is_err() {
        host::install(&["libasound2-dev"])?;
    }
    check_all()?;
    let on_gpu = has_gpu()?;
    let features = ["candle-datasets", "onnx", "symphonia"].map(String::from);
    let launcher = with_gpu(on_gpu, cargo().get_program())?;
    let build = Examples::open()?.cargo(launcher, "build", features)?;
    let mut tests = ecosystem::pytest(on_gpu)?;
    tests.env("ECOSYSTEM_BUILD_EXAMPLE", ecosystem::words(&build));
    execute(tests.arg("testbed/ecosystem/test_examples.py"))
}

fn on_simulated_gpus() -> Result<Command> {
    let mut command = four_gpus("gfx1100", &["--no-checks"])?;
    command.arg(cargo().get_program());
    Ok(command)
}

pub fn test_multiprocess() -> Result<()> {
    let mut run = Examples::open()?.cargo(on_simulated_gpus()?, "run", [])?;
    run.args(["--example", "llama_multiprocess", "--"]);
    let mut tests = python()?;
    tests.args(["-m", "pytest", "--verbose", "-p", "no:cacheprovider"]);
    tests.env("LLAMA_MULTIPROCESS", ecosystem::words(&run));
    execute(tests.arg("testbed/collectives/test_example.py"))
}

/// Names each example, because `--examples` would pass over those that lack a feature.
fn check_all() -> Result<()> {
    let examples = Examples::open()?;
    let features = examples.features.values().flatten().cloned();
    let features = features.chain(["rocm-flash-attn".to_owned()]);
    let launcher = with_gpu(has_gpu()?, cargo().get_program())?;
    let mut command = examples.cargo(launcher, "check", features)?;
    for name in examples.features.keys() {
        command.args(["--example", name]);
    }
    // `bert_single_file_binary` embeds a model, and does not compile without one.
    let embedded = "sentence-transformers/all-MiniLM-L6-v2";
    command.env("CANDLE_BUILDTIME_MODEL_REVISION", embedded);
    exit_on_failure(command.arg("--keep-going").status()?);
    println!("ok: {} examples compile", examples.features.len());
    Ok(())
}

struct Examples {
    manifest: PathBuf,
    /// What each example requires, by its name.
    features: BTreeMap<String, Vec<String>>,
}

impl Examples {
    fn open() -> Result<Self> {
        let manifest = opened("candle-examples")?.join("Cargo.toml");
        let text = fs::read_to_string(&manifest);
        let text = text.with_context(|| format!("cannot read {}", manifest.display()))?;
        let features = required_features(&text)?;
        Ok(Self { manifest, features })
    }

    fn features_of(&self, name: &str) -> Result<&[String]> {
        let Some(features) = self.features.get(name) else {
            let names: Vec<&str> = self.features.keys().map(String::as_str).collect();
            bail!(
                "Candle has no example `{name}`. It has: {}",
                names.join(", ")
            );
        };
        Ok(features)
    }

    /// `command` starts cargo. It runs in the user's folder, where the paths in their arguments start.
    fn cargo(
        &self,
        mut command: Command,
        subcommand: &str,
        features: impl IntoIterator<Item = String>,
    ) -> Result<Command> {
        command.args([subcommand, "--release", "--features=rocm"]);
        command.arg("--manifest-path").arg(&self.manifest);
        for feature in BTreeSet::from_iter(features) {
            command.args(["--features", &feature]);
        }
        // The opened crate is disposable, and its build takes minutes.
        command.arg("--target-dir").arg(target_folder()?);
        Ok(command)
    }
}

fn required_features(manifest: &str) -> Result<BTreeMap<String, Vec<String>>> {
    let manifest = Manifest::parse(manifest)?;
    let tables = manifest
        .get(&["example"])
        .and_then(Item::as_array_of_tables);
    let features = tables.into_iter().flatten().filter_map(|example| {
        let required = strings(example.get("required-features").and_then(Item::as_value));
        Some((example.get("name")?.as_str()?.to_owned(), required))
    });
    Ok(features.collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::overlay::workbench;
    use candle_overlay::{patch, Tree, Upstream};

    fn patched() -> Tree {
        let workbench = workbench(Upstream::named("candle-examples").unwrap()).unwrap();
        patch::apply(
            &workbench.published,
            &Tree::read(&workbench.patches).unwrap(),
        )
        .unwrap()
    }

    #[test]
    fn an_example_gets_its_features_or_a_reason() {
        let features = required_features(patched().text("Cargo.toml").unwrap()).unwrap();
        let manifest = PathBuf::new();
        let examples = Examples { manifest, features };
        assert!(examples.features_of("bert").unwrap().is_empty());
        assert_eq!(examples.features_of("whisper").unwrap(), ["symphonia"]);
        let reason = |name| examples.features_of(name).unwrap_err().to_string();
        let sharded = examples.features_of("llama_multiprocess").unwrap();
        assert_eq!(sharded, [MULTIPROCESS]);
        assert!(examples.features.values().flatten().all(|it| it != "cuda"));
        assert!(reason("brt").contains("no example `brt`") && reason("brt").contains(" bert,"));
    }

    #[test]
    fn an_example_that_asks_for_cuda_asks_for_rocm_too() {
        let files = patched();
        let mut asked = 0;
        for path in files.paths().filter(|path| path.ends_with(".rs")) {
            let text = files.text(path).unwrap();
            let count = |call| text.matches(call).count();
            assert_eq!(count(".is_cuda()"), count(".is_rocm()"), "{path}");
            asked += count(".is_cuda()");
        }
        assert!(asked > 0);
    }
}
