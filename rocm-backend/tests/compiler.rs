//! Which compiler the build finds, and what the kernel cache trusts.

#[path = "../../candle-kernels/build/hip/compiler.rs"]
mod compiler;

use candle_kernels::hip::{cache, flags};
use std::fs::{self, Permissions};
use std::os::unix::fs::{symlink, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// A ROCm with no hipcc, whose compiler writes down its options, and a cache in the same folder.
static ROOT: LazyLock<PathBuf> = LazyLock::new(|| {
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("compiler");
    let _ = fs::remove_dir_all(&root);
    let program = root.join("llvm/bin/amdclang++");
    fs::create_dir_all(program.parent().unwrap()).unwrap();
    let script = "#!/bin/sh\nfor last; do :; done\n[ $# = 1 ] || echo \"$@\" >\"$last\"\n";
    fs::write(&program, script).unwrap();
    fs::set_permissions(&program, Permissions::from_mode(0o755)).unwrap();
    std::env::set_var("CANDLE_ROCM_CACHE_DIR", root.join("cache"));
    root
});

/// Stands for the build script's reading of the environment.
fn variable(name: &str) -> Option<String> {
    (name == "ROCM_PATH").then(|| ROOT.display().to_string())
}

#[test]
fn rocms_clang_serves_where_there_is_no_hipcc() {
    let (source, code) = (ROOT.join("a.hip"), ROOT.join("a.co"));
    fs::write(&source, "").unwrap();
    let compiler = compiler::Compiler::find().unwrap().unwrap();
    compiler.compile(&source, "gfx1100", &code).unwrap();
    let options = fs::read_to_string(code).unwrap();
    for option in ["-x hip", "-real-true16", "-mcode-object-version=5"] {
        assert!(options.contains(option), "{options}");
    }
}

/// A new entry, and its file.
fn entry(code: &str) -> (cache::Entry, PathBuf) {
    let folder = ROOT.join("cache");
    let entry = cache::Entry::new("test", &[], code);
    entry.write(code.as_bytes());
    assert_eq!(entry.read().unwrap(), code.as_bytes());
    let mut files = folder.read_dir().unwrap().flatten().map(|file| file.path());
    let holds_it = |file: &PathBuf| fs::read(file).is_ok_and(|all| all.ends_with(code.as_bytes()));
    (entry, files.find(holds_it).unwrap())
}

#[test]
fn an_entry_counts_only_under_its_own_name() {
    let ((wanted, place), (_, other)) = (entry("the wanted kernel"), entry("another kernel"));
    fs::copy(other, place).unwrap();
    assert_eq!(wanted.read(), None);
}

#[test]
fn an_entry_that_another_user_could_have_written_is_a_miss() {
    let (writable, file) = entry("writable");
    fs::set_permissions(file, Permissions::from_mode(0o664)).unwrap();
    assert_eq!(writable.read(), None);

    let (linked, file) = entry("linked");
    fs::rename(&file, ROOT.join("elsewhere")).unwrap();
    symlink(ROOT.join("elsewhere"), file).unwrap();
    assert_eq!(linked.read(), None);

    // Only root can give a file away.
    let (foreign, file) = entry("foreign");
    let is_given = std::os::unix::fs::chown(file, Some(54321), None).is_ok();
    assert_eq!(foreign.read().is_none(), is_given);
}
