use super::*;
use tempfile::{tempdir, TempDir};

const SOURCE: &str = "one\ntwo\nthree\nfour\nfive\n";
const PATCH: &str = "demo/patches/src/lib.rs.patch";
const CONFLICT: &str = "upstream/rebase-9.0.0/demo/src/lib.rs";

fn tree(files: &[(&str, &str)]) -> Tree {
    let mut tree = Tree::default();
    for (path, text) in files {
        tree.set(path, *text);
    }
    tree
}

fn package(version: &str) -> String {
    format!("[package]\nversion = \"{version}\"\n")
}

/// A checkout with one overlay crate, whose patch changes the line `four`.
struct Checkout(TempDir);

impl Checkout {
    fn new() -> Self {
        let checkout = Self(tempdir().unwrap());
        checkout.write(PINS, &format!("{VERSION:?} old-sum"));
        checkout.write("demo/Cargo.toml", &package(VERSION));
        checkout.write(PATCH, "@@ -4 +4 @@\n-four\n+hook\n");
        Repository::create(checkout.0.path(), "main").unwrap();
        checkout.commit();
        checkout
    }

    fn git(&self, arguments: &[&str]) -> String {
        let repository = Repository::open(self.0.path()).unwrap();
        repository.run(arguments).unwrap()
    }

    fn commit(&self) {
        self.git(&["add", "demo", "overlay"]);
        let identity = ["-c", "user.name=rebase test", "-c", "user.email="];
        self.git(&[&identity[..], &["commit", "--no-gpg-sign", "-nm", "Work"]].concat());
    }

    fn write(&self, path: &str, text: &str) {
        tree(&[(path, text)]).write(self.0.path()).unwrap();
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.0.path().join(path)).unwrap()
    }

    /// To a release whose only source file is `path`.
    fn rebase(&self, path: &str, text: &str) -> Result<Vec<String>> {
        let release = |sha256: &str, version, path, text| Release {
            sha256: sha256.to_owned(),
            sources: tree(&[(MANIFEST, &package(version)), (path, text)]),
        };
        let old = release("old-sum", VERSION, "src/lib.rs", SOURCE);
        let (name, new) = ("demo", release("new-sum", "9.0.0", path, text));
        rebase(self.0.path(), &[Move { name, old, new }], "9.0.0")
    }

    #[track_caller]
    fn refuses(&self, path: &str, text: &str, cause: &str) {
        let before = self.git(&["diff", "HEAD"]);
        let message = format!("{:#}", self.rebase(path, text).unwrap_err());
        assert!(message.contains(cause), "no `{cause}` in: {message}");
        assert_eq!(self.git(&["diff", "HEAD"]), before);
    }
}

#[test]
fn hooks_move_with_their_lines_and_the_pins_follow() {
    let checkout = Checkout::new();
    let longer = format!("zero\n{SOURCE}");
    checkout.rebase("src/lib.rs", &longer).unwrap();
    assert!(checkout
        .read(PATCH)
        .ends_with("@@ -5 +5 @@\n-four\n+hook\n"));
    assert_eq!(checkout.read(PINS), "\"9.0.0\" new-sum");
    assert_eq!(checkout.read("demo/Cargo.toml"), package("9.0.0"));
}

#[test]
fn a_conflict_changes_nothing_until_it_is_resolved() {
    let checkout = Checkout::new();
    let theirs = SOURCE.replace("four", "FOUR");
    checkout.refuses("src/lib.rs", &theirs, "demo/src/lib.rs: conflict at line 4");
    let marked = checkout.read(CONFLICT);
    assert!(marked.contains("\nhook\n") && marked.contains("\nFOUR\n"));

    let half_done = marked.replace("<<<<<<< ours\n", "");
    checkout.write(CONFLICT, &half_done);
    checkout.refuses("src/lib.rs", &theirs, "conflict at line 5");
    assert_eq!(checkout.read(CONFLICT), half_done);

    checkout.write(CONFLICT, &SOURCE.replace("four", "HOOK"));
    checkout.rebase("src/lib.rs", &theirs).unwrap();
    assert!(checkout.read(PATCH).ends_with("-FOUR\n+HOOK\n"));
}

#[test]
fn a_resolution_does_not_undo_a_later_change_to_the_patch() {
    let checkout = Checkout::new();
    let theirs = SOURCE.replace("four", "FOUR");
    checkout.refuses("src/lib.rs", &theirs, "conflict");
    checkout.write(CONFLICT, &theirs);
    checkout.write(PATCH, "@@ -4 +4 @@\n-four\n+better hook\n");
    checkout.refuses("src/lib.rs", &theirs, "commit these first");
    checkout.commit();
    checkout.refuses("src/lib.rs", &theirs, "the patch changed after");
}

#[test]
fn hooks_in_a_file_that_is_gone_are_dropped_only_when_the_user_says_so() {
    let checkout = Checkout::new();
    checkout.refuses("src/moved.rs", SOURCE, "not in this release");
    assert!(checkout.read(CONFLICT).contains("+hook"));
    checkout.write(CONFLICT, "");
    checkout.rebase("src/moved.rs", SOURCE).unwrap();
    assert!(!checkout.0.path().join(PATCH).exists());
}

#[test]
fn unsaved_edits_stop_a_rebase() {
    let checkout = Checkout::new();
    checkout.write("upstream/demo/src/lib.rs", "edited");
    checkout.refuses("src/lib.rs", SOURCE, "unsaved edits");
}

#[test]
fn a_manifest_follows_upstream_and_keeps_what_is_ours() {
    let manifest = |version, features: &str, dependencies: &str| {
        let text = package(version) + "[features]\n" + features + "[dependencies]\n" + dependencies;
        Manifest::parse(&text).unwrap()
    };
    let old = manifest(
        "1.0.0",
        "cuda = ['dep:a']\nold = ['dep:b']\n",
        "a = { version = '1', optional = true }\nb = { version = '1', optional = true }\n\
         c = { version = '1', features = ['x'] }\nd = '1'\ncandle-core = '1'\n",
    );
    let new = manifest(
        "2.0.0",
        "cuda = ['e/gpu', 'dep:tool']\n",
        "c = { version = '2', features = ['y'] }\ne = '1'\ncandle-core = '2'\ncandle-nn = '2'\n",
    );
    let mut ours = manifest(
        "1.0.0",
        "rocm = ['dep:a']\ncuda = ['dep:a', 'c/ours']\nold = ['dep:b']\n",
        "a = { version = '1', optional = true }\nb = { version = '1', optional = true }\n\
         c = { version = '1', features = ['x', 'z'] }\nd = '1'\ncandle-core = { path = '..' }\n",
    );
    let notes = manifest::follow(&mut ours, &old, &new).unwrap();
    let expected = manifest(
        "2.0.0",
        "rocm = ['dep:a']\ncuda = ['c/ours', 'e/gpu']\n",
        "a = { version = '1', optional = true }\nc = { version = '2', features = ['z', 'y'] }\n\
         d = '1'\ncandle-core = { path = '..' }\ne = '1'\ncandle-nn = { path = '../candle-nn' }\n",
    );
    let text = |manifest: Manifest| manifest.0.to_string().replace('\'', "\"");
    assert_eq!(text(ours), text(expected));
    assert_eq!(
        notes,
        [
            "upstream's feature cuda now has dep:tool",
            "upstream no longer needs a; we may",
            "upstream no longer needs d; we may",
        ]
    );
}
