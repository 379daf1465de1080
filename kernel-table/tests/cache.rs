//! What the kernel cache trusts.

use kernel_table::cache;
use std::fs::{self, Permissions};
use std::os::unix::fs::{symlink, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// Holds the cache, which is empty at first.
static ROOT: LazyLock<PathBuf> = LazyLock::new(|| {
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("kernel-cache");
    let _ = fs::remove_dir_all(&root);
    std::env::set_var("CANDLE_ROCM_CACHE_DIR", root.join("cache"));
    root
});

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
