//! `fork` and `dist`, as far as git and cargo can judge without compiling.

mod common;

use candle_overlay::{Tree, Upstream, CRATES, VERSION};
use common::{checkout, program, succeeds, unpacked_tarball, worker, xtask};
use serde_json::{json, Value};
use std::fs;
use std::path::Path;
use std::process::Command;
use tempfile::{tempdir, TempDir};

#[track_caller]
fn git(folder: &Path, arguments: &[&str]) -> String {
    succeeds(program("git", folder).args(arguments))
}

#[track_caller]
fn fails(command: &mut Command, words: &[&str]) {
    let output = command.output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success(), "{command:?} succeeded");
    for word in words {
        assert!(log.contains(word), "no `{word}` in: {log}");
    }
}

fn fork() -> TempDir {
    let folder = tempdir().unwrap();
    succeeds(xtask(folder.path()).args(["fork", "."]));
    folder
}

/// Cargo's reading of the crate in `folder`, less what depends on where the crate lies.
fn package(folder: &Path) -> Value {
    let mut cargo = program(env!("CARGO"), folder);
    let printed = succeeds(cargo.args(["metadata", "--no-deps", "--format-version=1"]));
    let metadata: Value = serde_json::from_str(&printed).unwrap();
    let manifest = folder.canonicalize().unwrap().join("Cargo.toml");
    let mut packages = metadata["packages"].as_array().unwrap().iter();
    let package = packages.find(|one| one["manifest_path"] == json!(manifest));
    let package = package.unwrap();
    let sorted = |list: &Value, summary: &dyn Fn(&Value) -> Value| {
        let mut all: Vec<Value> = list.as_array().unwrap().iter().map(summary).collect();
        all.sort_by_key(Value::to_string);
        all.dedup();
        all
    };
    let mut dependencies = sorted(&package["dependencies"], &|one| {
        let keys = ["name", "req", "kind", "target", "optional"];
        let features = sorted(&one["features"], &Value::clone);
        json!([
            keys.map(|k| &one[k]),
            one["uses_default_features"],
            features
        ])
    });
    // Publishing drops a dependency that has a path and no version.
    dependencies.retain(|one| one[0][1] != "*");
    let targets = sorted(&package["targets"], &|one| one["name"].clone());
    let (version, features) = (&package["version"], &package["features"]);
    json!({"version": version, "features": features, "targets": targets, "needs": dependencies})
}

/// Laid out as Candle's repository is, with a crate that is not published and work in progress.
fn clone_of_candle() -> TempDir {
    let clone = tempdir().unwrap();
    let mut files = Tree::default();
    for upstream in CRATES {
        let sources = upstream.sources().unwrap();
        for (path, bytes) in sources.files().filter(|(path, _)| *path != "Cargo.toml") {
            let path = path.replace("Cargo.toml.orig", "Cargo.toml");
            files.set(&format!("{}/{path}", upstream.name), bytes);
        }
    }
    let root = fs::read_to_string(fork().path().join("Cargo.toml")).unwrap();
    let mut root: toml_edit::DocumentMut = root.parse().unwrap();
    root.remove("patch");
    let workspace = &mut root["workspace"];
    workspace["exclude"] = "[\n  'candle-flash-attn',\n  'candle-kernels', # needs nvcc\n]"
        .parse::<toml_edit::Value>()
        .unwrap()
        .into();
    workspace["members"].as_array_mut().unwrap().push("tool");
    for name in ["candle-flash-attn", "candle-kernels"] {
        let spec = workspace["dependencies"][name].as_inline_table_mut();
        spec.unwrap().remove("default-features").unwrap();
    }
    files.set("Cargo.toml", root.to_string());
    files.set("tool/Cargo.toml", "[package]\nname = 'tool'\n");
    files.set("tool/src/lib.rs", "");
    let path = clone.path();
    files.write(path).unwrap();
    git(path, &["init", "-qb", "main"]);
    git(path, &["config", "user.name", "fork test"]);
    git(path, &["config", "user.email", "fork-test@invalid"]);
    git(path, &["add", "--all"]);
    git(path, &["commit", "-qm", "The release"]);
    clone
}

#[test]
fn the_first_commit_is_the_published_crates_and_cargo_accepts_each_later_one() {
    let fork = fork();
    let fork = fork.path();
    assert_eq!(git(fork, &["status", "--porcelain"]), "");
    assert_eq!(
        git(fork, &["log", "-1", "--format=%an"]),
        "Candle-on-ROCm\n"
    );
    let commits = git(fork, &["rev-list", "--reverse", "main"]);
    let mut commits = commits.lines();
    git(fork, &["checkout", "-q", commits.next().unwrap()]);
    for upstream in CRATES {
        let (sources, published) = (upstream.sources().unwrap(), tempdir().unwrap());
        sources.write(published.path()).unwrap();
        let folder = fork.join(upstream.name);
        assert_eq!(package(&folder), package(published.path()));
        for (path, bytes) in sources.files() {
            if !path.starts_with("Cargo.") && path != ".cargo_vcs_info.json" {
                assert!(fs::read(folder.join(path)).unwrap() == bytes, "{path}");
            }
        }
    }
    assert!(commits.clone().count() > CRATES.len());
    for commit in commits {
        git(fork, &["checkout", "-q", commit]);
        let changed = git(fork, &["show", "--name-only", "--format="]);
        for folder in changed
            .lines()
            .filter_map(|p| p.strip_suffix("/Cargo.toml"))
        {
            let features = &package(&fork.join(folder))["features"];
            assert!(features["rocm"].is_array() || Upstream::named(folder).is_err());
        }
    }
}

#[test]
fn the_fixes_come_first_and_hold_nothing_of_the_backend() {
    let fork = fork();
    let log = git(fork.path(), &["log", "--reverse", "--format=%h %s"]);
    let later = Vec::from_iter(log.lines().skip(1).filter_map(|line| line.split_once(' ')));
    let fixes = later
        .iter()
        .take_while(|(_, subject)| subject.contains(": "))
        .count();
    assert!(
        fixes > 50
            && later[fixes..]
                .iter()
                .all(|(_, subject)| !subject.contains(": "))
    );
    let patches = git(
        fork.path(),
        &["log", "--patch", "--format=", later[fixes - 1].0],
    );
    let hooks = ["feature = \"rocm\"", "is_rocm", "::Rocm"];
    let hook = patches
        .lines()
        .find(|line| hooks.iter().any(|hook| line.contains(hook)));
    assert_eq!(hook, None);

    let path = "candle-transformers/src/models/vgg.rs";
    let changed = git(
        fork.path(),
        &[
            "log",
            "-1",
            "--name-only",
            "--full-diff",
            "--format=%s",
            "--",
            path,
        ],
    );
    assert_eq!(
        changed,
        format!("candle-transformers: Take no ReLU of VGG's logits\n\n{path}\n")
    );
}

#[test]
fn the_fork_has_our_sources_and_hooks_and_nothing_of_the_overlay() {
    let fork = fork();
    let files = git(fork.path(), &["ls-files"]);
    for trace in ["/patches/", "cuda-build", "tests/upstream.rs", "overlay/"] {
        assert!(!files.contains(trace), "{trace}");
    }
    let folders = ["candle-*/src/*", "candle-*/hip/*", "rocm-backend/src/*"];
    let ours = git(checkout(), &[&["ls-files"], &folders[..]].concat());
    let ours: Vec<&str> = ours.lines().filter(|p| !p.contains("/patches/")).collect();
    assert!(ours.len() > 100);
    for path in ours.iter().filter(|path| !path.ends_with("src/lib.rs")) {
        let read = |root: &Path| fs::read(root.join(path)).ok();
        assert!(read(checkout()) == read(fork.path()), "{path}");
    }

    let read = |path| fs::read_to_string(fork.path().join(path)).unwrap();
    let core = Upstream::named("candle-core").unwrap().sources().unwrap();
    let root = read("candle-core/src/lib.rs");
    let added = root.strip_prefix(core.text("src/lib.rs").unwrap()).unwrap();
    assert!(added.contains("pub mod rocm_backend;") && !added.contains("bail"));
    let error = read("candle-core/src/error.rs");
    assert!(error.contains("Rocm(") && error.contains("\n\n#[macro_export]\nmacro_rules! bail {"));
    let cuda = core.text("src/cuda_backend/device.rs").unwrap();
    assert!(read("candle-core/src/cuda_backend/device.rs") == cuda);
}

#[test]
fn a_worker_on_the_tarball_gets_the_backend_that_it_asks_for_and_no_other() {
    let folder = tempdir().unwrap();
    let worker = worker(folder.path(), &unpacked_tarball(folder.path()));
    let crates = |features: &str| {
        let mut cargo = program(env!("CARGO"), &worker);
        let tree = succeeds(cargo.args(["tree", "--prefix=none", "--features", features]));
        let names = ["rocm-backend", "cudarc", "cudaforge", "candle-overlay"];
        Vec::from_iter(
            names
                .into_iter()
                .filter(|n| tree.contains(&format!("\n{n} v"))),
        )
    };
    assert_eq!(crates(""), [""; 0]);
    assert_eq!(
        crates("rocm,candle-transformers/rocm-flash-attn"),
        ["rocm-backend"]
    );
    assert_eq!(crates("candle-core/cuda"), ["cudarc", "cudaforge"]);
}

#[test]
fn onto_adds_a_branch_and_leaves_the_users_work_alone() {
    let (clone, outside) = (clone_of_candle(), tempdir().unwrap());
    let (clone, worktree) = (clone.path(), outside.path().join("rocm"));
    fs::write(clone.join("tool/src/lib.rs"), "// staged").unwrap();
    git(clone, &["add", "tool"]);
    fs::write(clone.join("candle-core/src/device.rs"), "// edited").unwrap();
    let state = || git(clone, &["status", "-sb"]) + &git(clone, &["diff", "HEAD"]);
    let before = state();
    let onto = ["fork", "--onto=.", "--base=main"];
    succeeds(xtask(clone).args(onto).arg(&worktree));
    assert_eq!(state(), before);

    assert_eq!(git(clone, &["rev-list", "--count", "rocm..main"]), "0\n");
    assert_eq!(
        git(clone, &["log", "-1", "--format=%an", "rocm"]),
        "fork test\n"
    );
    let alone = fork();
    let series = |folder, range| {
        git(
            folder,
            &["log", "--format=%s", "--stat", range, "--", "*/*"],
        )
    };
    let first = git(alone.path(), &["rev-list", "--max-parents=0", "main"]);
    let after_first = format!("{}..main", first.trim_end());
    assert_eq!(
        series(clone, "main..rocm"),
        series(alone.path(), &after_first)
    );
    for name in ["candle-core", "candle-examples", "rocm-backend"] {
        assert_eq!(
            package(&worktree.join(name)),
            package(&alone.path().join(name))
        );
    }
    let root = fs::read_to_string(worktree.join("Cargo.toml")).unwrap();
    assert!(root.contains("# needs nvcc") && root.contains("\"tool\""));
    let manifest = fs::read_to_string(worktree.join("candle-core/Cargo.toml")).unwrap();
    assert!(manifest.contains("version.workspace = true"));

    let tip = git(clone, &["rev-parse", "rocm"]);
    fails(xtask(clone).args(onto), &["already has a branch rocm"]);
    assert_eq!(git(clone, &["rev-parse", "rocm"]), tip);
}

#[test]
fn onto_refuses_a_base_that_is_not_the_release() {
    let clone = clone_of_candle();
    let clone = clone.path();
    let origin = fs::read(clone.join("candle-core/.cargo_vcs_info.json")).unwrap();
    let origin: Value = serde_json::from_slice(&origin).unwrap();
    let commit = origin["git"]["sha1"].as_str().unwrap();
    fails(xtask(clone).args(["fork", "--onto=."]), &[commit, "--base"]);

    let theirs = ["candle-core/src/device.rs", "ROCM.md"];
    for path in theirs {
        fs::write(clone.join(path), "later work").unwrap();
    }
    git(clone, &["add", "--all"]);
    git(clone, &["commit", "-qm", "Later work"]);
    let onto = ["fork", "--onto=.", "--base=main"];
    fails(xtask(clone).args(onto), &theirs);
    assert_eq!(git(clone, &["branch"]), "* main\n");
}

#[test]
fn bad_arguments_are_named_and_change_nothing() {
    let folder = tempdir().unwrap();
    let folder = folder.path();
    fs::write(folder.join("mine"), "kept").unwrap();
    let cases: [(&[&str], &str); 8] = [
        (&["fork", "."], "not an empty folder"),
        (&["fork", "mine"], "not an empty folder"),
        (&["fork", "typo/.."], "typo does not exist"),
        (&["gguf", "--output=typo/a.gguf"], "folder does not exist"),
        (&["fork", "new", "--branch=a..b"], "not a valid branch name"),
        (
            &["fork", "--onto=missing"],
            "missing is not a git repository",
        ),
        (&["rebase", "0.12"], "not a version in full"),
        (&["rebase", VERSION], "already"),
    ];
    for (arguments, cause) in cases {
        fails(xtask(folder).args(arguments), &[cause]);
    }
    assert_eq!(fs::read_dir(folder).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(folder.join("mine")).unwrap(), "kept");
}
