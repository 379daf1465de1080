use crate::build::{gather_tests, make_includable, watches_upstream};
use crate::edit::Workbench;
use crate::upstream::Folders;
use crate::{patch, Tree, Upstream, CRATES, VERSION};
use anyhow::{bail, Result};
use sha2::{Digest, Sha256};
use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};
use tempfile::{tempdir, TempDir};

const ARCHIVE: &[u8] = b"the published bytes";

fn file() -> String {
    format!("demo-{VERSION}.crate")
}

fn tree(files: &[(&str, &str)]) -> Tree {
    let mut tree = Tree::default();
    for (path, text) in files {
        tree.set(path, text.to_string());
    }
    tree
}

#[track_caller]
fn assert_fails<T: Debug>(result: Result<T>, words: &[&str]) {
    let message = format!("{:#}", result.unwrap_err());
    for word in words {
        assert!(message.contains(word), "no `{word}` in: {message}");
    }
}

/// An offline folder and a cargo home, both empty.
struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        let machine = Self(tempdir().unwrap());
        for file in [machine.offline(), machine.cached()] {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
        }
        machine
    }

    fn offline(&self) -> PathBuf {
        self.0.path().join("offline").join(file())
    }

    fn cached(&self) -> PathBuf {
        self.0
            .path()
            .join("home/registry/cache/mirror")
            .join(file())
    }

    fn archive(&self, download: impl FnOnce() -> Result<()>) -> Result<Vec<u8>> {
        let folders = Folders {
            offline: Some(self.0.path().join("offline")),
            cargo_home: Some(self.0.path().join("home")),
        };
        let upstream = Upstream {
            name: "demo",
            sha256: &format!("{:x}", Sha256::digest(ARCHIVE)),
        };
        upstream.archive(&folders, download)
    }
}

#[test]
fn an_archive_at_hand_is_not_downloaded() {
    for place in [Machine::offline, Machine::cached] {
        let machine = Machine::new();
        fs::write(place(&machine), ARCHIVE).unwrap();
        assert_eq!(machine.archive(|| bail!("no network")).unwrap(), ARCHIVE);
    }
}

#[test]
fn a_missing_archive_is_downloaded() {
    let machine = Machine::new();
    let download = || Ok(fs::write(machine.cached(), ARCHIVE)?);
    assert_eq!(machine.archive(download).unwrap(), ARCHIVE);
}

#[test]
fn a_failed_download_names_its_cause_and_the_offline_folder() {
    let result = Machine::new().archive(|| bail!("no network"));
    assert_fails(result, &[&file(), "no network", "CANDLE_UPSTREAM_DIR"]);
}

#[test]
fn a_wrong_checksum_is_refused() {
    let machine = Machine::new();
    fs::write(machine.cached(), "damaged").unwrap();
    assert_fails(machine.archive(|| Ok(())), &["mirror", "SHA-256"]);

    // The user chose this file, so a good copy elsewhere must not hide that it is wrong.
    fs::write(machine.cached(), ARCHIVE).unwrap();
    fs::write(machine.offline(), "damaged").unwrap();
    assert_fails(machine.archive(|| Ok(())), &["offline", "SHA-256"]);
}

/// Every text of up to four lines of two kinds, where repeats make a hunk's place ambiguous.
#[test]
fn patches_round_trip_and_have_no_context() {
    let line = |bit| if bit == 0 { "a\n" } else { "b\n" };
    let mut texts = vec!["a\nb".to_owned()];
    for length in 0..=4 {
        let text = |bits: u32| (0..length).map(|i| line(bits >> i & 1)).collect::<String>();
        texts.extend((0..1 << length).map(text));
    }
    for old in &texts {
        for new in &texts {
            let (published, edited) = (tree(&[("f", old)]), tree(&[("f", new)]));
            let patches = patch::diff(&published, &edited).unwrap();
            assert_eq!(patch::apply(&published, &patches).unwrap(), edited);
            assert_eq!(patches.0.is_empty(), old == new);
            let patch = patches.text("f.patch").unwrap_or_default();
            assert!(!patch.contains("\n "), "{patch}");
        }
    }
}

/// The headings of the patch that adds the lines marked `+` and deletes those marked `-`.
fn headings(path: &str, marked: &str) -> Vec<String> {
    let version = |other_mark| {
        let lines = marked.lines().filter(|line| !line.starts_with(other_mark));
        let lines = lines.map(|line| line.trim_start_matches(['+', '-']).to_owned() + "\n");
        tree(&[(path, &lines.collect::<String>())])
    };
    let patches = patch::diff(&version('+'), &version('-')).unwrap();
    let patch = patches.text(&format!("{path}.patch")).unwrap();
    let headers = patch.lines().filter_map(|line| line.rsplit_once("@@"));
    headers.map(|(_, name)| name.trim().to_owned()).collect()
}

#[test]
fn a_hunks_header_names_its_item() {
    let source = "\
-use a::b;
pub enum Storage {
+    Rocm,
}
impl<T: Into<u8>> From<T> for Storage {
    pub(crate) const fn first<U>(
+        hook: U,
    ) -> u8
    where
        U: Copy,
    {
        fn inner() {}
+        hook();
    }
    const SIZE: usize = 1;
+    /// Ours.
+    #[inline]
+    fn added() {}
    fn second() {
+        hook();
    }
}
+const OURS: u8 = 1;
mod tests {}
+call!();
";
    let expected = [
        "use",
        "enum Storage",
        "impl From for Storage > fn first",
        "impl From for Storage > fn first",
        "impl From for Storage > fn added",
        "impl From for Storage > fn second",
        "const OURS",
        "",
    ];
    assert_eq!(headings("f.rs", source), expected);
    let manifest = "[package]\nname = 'a'\n[features]\n+rocm = []\n";
    assert_eq!(headings("Cargo.toml", manifest), ["[features]"]);
}

#[test]
fn a_patch_checked_out_with_crlf_applies() {
    let patches = tree(&[("f.patch", "@@ -1 +1 @@\r\n-a\r\n+b\r\n")]);
    let patched = patch::apply(&tree(&[("f", "a\n")]), &patches).unwrap();
    assert_eq!(patched, tree(&[("f", "b\n")]));
}

#[test]
fn a_patch_that_does_not_fit_is_named() {
    for (name, patch) in [
        ("f.patch", "@@ -1 +1 @@\n-z\n+b\n"),
        ("f.patch", "not a diff\n"),
        ("missing.patch", "@@ -1 +1 @@\n-a\n+b\n"),
    ] {
        let result = patch::apply(&tree(&[("f", "a\n")]), &tree(&[(name, patch)]));
        assert_fails(result, &[name]);
    }
}

#[test]
fn the_committed_patches_are_what_save_would_write() {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    for upstream in CRATES {
        let published = upstream.sources().unwrap();
        let mut patches = Tree::read(&checkout.join(upstream.name).join("patches")).unwrap();
        patches.0.retain(|name, _| name.ends_with(patch::SUFFIX));
        let patched = patch::apply(&published, &patches).unwrap();
        let saved = patch::diff(&published, &patched).unwrap();
        assert!(saved == patches, "open and save {}", upstream.name);
    }
}

fn opened(root: &TempDir) -> (Workbench, PathBuf) {
    let workbench = Workbench {
        published: tree(&[("src/lib.rs", "one\ntwo\n")]),
        patches: root.path().join("patches"),
        folder: root.path().join("open"),
    };
    workbench.open(false).unwrap();
    let file = workbench.folder.join("src/lib.rs");
    (workbench, file)
}

#[test]
fn saved_edits_come_back_and_undone_edits_leave_no_patch() {
    let root = tempdir().unwrap();
    let (workbench, file) = opened(&root);
    fs::write(&file, "one\nhook\ntwo\n").unwrap();
    assert_eq!(workbench.save().unwrap(), 1);
    let patch = workbench.patches.join("src/lib.rs.patch");
    assert_eq!(
        fs::read_to_string(&patch).unwrap(),
        "--- a/src/lib.rs\n+++ b/src/lib.rs\n@@ -1,0 +2 @@\n+hook\n"
    );

    fs::remove_dir_all(&workbench.folder).unwrap();
    workbench.open(false).unwrap();
    assert_eq!(fs::read_to_string(&file).unwrap(), "one\nhook\ntwo\n");

    fs::write(&file, "one\ntwo\n").unwrap();
    assert_eq!(workbench.save().unwrap(), 0);
    assert!(!patch.exists());
}

#[test]
fn open_keeps_unsaved_edits_unless_told_to_discard() {
    let root = tempdir().unwrap();
    let (workbench, file) = opened(&root);
    fs::write(&file, "edited\n").unwrap();
    assert_fails(workbench.open(false), &["unsaved", "--discard"]);
    assert_eq!(fs::read_to_string(&file).unwrap(), "edited\n");
    workbench.open(true).unwrap();
    assert_eq!(fs::read_to_string(&file).unwrap(), "one\ntwo\n");
}

#[test]
fn open_keeps_the_lock_file_that_cargo_wrote() {
    let root = tempdir().unwrap();
    let (mut workbench, _) = opened(&root);
    workbench.published.set("Cargo.lock", "published");
    let lock = workbench.folder.join("Cargo.lock");
    workbench.open(false).unwrap();
    fs::write(&lock, "resolved").unwrap();
    workbench.open(false).unwrap();
    assert_eq!(fs::read_to_string(&lock).unwrap(), "resolved");
    workbench.open(true).unwrap();
    assert_eq!(fs::read_to_string(&lock).unwrap(), "published");
}

#[test]
fn save_does_not_undo_patches_that_arrived_after_opening() {
    let root = tempdir().unwrap();
    let (workbench, file) = opened(&root);
    let pulled = tree(&[("src/lib.rs.patch", "@@ -2,0 +3 @@\n+three\n")]);
    pulled.write(&workbench.patches).unwrap();
    assert_fails(workbench.save(), &["changed after"]);
    workbench.open(false).unwrap();
    assert_eq!(fs::read_to_string(file).unwrap(), "one\ntwo\nthree\n");
}

#[test]
fn save_refuses_new_and_deleted_files() {
    let root = tempdir().unwrap();
    let (workbench, file) = opened(&root);
    fs::write(workbench.folder.join("ours.rs"), "").unwrap();
    assert_fails(workbench.save(), &["ours.rs"]);
    workbench.open(true).unwrap();
    fs::remove_file(file).unwrap();
    assert_fails(workbench.save(), &["src/lib.rs", "deleted"]);
}

#[test]
fn crate_docs_move_out_and_lines_keep_their_numbers() {
    let mut files = tree(&[("src/lib.rs", "//! Title\n//!\npub mod a;\nuse a::b;\n")]);
    make_includable(&mut files).unwrap();
    assert_eq!(files.text("docs.md").unwrap(), "Title\n\n");
    assert_eq!(
        files.text("src/lib.rs").unwrap(),
        "\n\n#[allow(warnings, clippy::all)] pub mod a;\nuse a::b;\n"
    );
}

#[cfg(unix)]
#[test]
fn tests_become_modules_that_find_their_data() {
    let source = r#"crate::load("tests/x.npy");"#;
    let mut files = tree(&[("tests/io.rs", source), ("tests/x.npy", "")]);
    gather_tests(&mut files, Path::new("/out")).unwrap();
    let modules = files.text("tests.rs").unwrap();
    assert!(modules.ends_with("#[path = \"/out/tests/io.rs\"] mod io;\n"));
    assert_eq!(modules.lines().count(), 1);
    assert_eq!(
        files.text("tests/io.rs").unwrap(),
        r#"crate::io::load("/out/tests/x.npy");"#
    );
}

#[cfg(unix)]
#[test]
fn only_watches_of_upstream_files_are_dropped() {
    for (line, dropped) in [
        ("cargo::rerun-if-changed=src/a.cuh", true),
        ("cargo:rerun-if-changed=/out/upstream/src/a.cu", true),
        ("cargo:rerun-if-changed=/usr/bin/nvcc", false),
        ("cargo:rerun-if-env-changed=NVCC", false),
        ("cargo:rustc-link-lib=moe", false),
    ] {
        let root = Path::new("/out/upstream");
        assert_eq!(watches_upstream(line, root), dropped, "{line}");
    }
}
