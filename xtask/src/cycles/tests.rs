use super::*;
use crate::fork::git::Repository;
use candle_overlay::Tree;

/// The first line of each cycle in a crate of one file.
fn cycles_in(source: &str) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("lib.rs"), source).unwrap();
    let cycles = cycles_of_crate(folder.path(), Path::new("lib.rs")).unwrap();
    let first_line = |text: &String| text.lines().next().unwrap().to_owned();
    cycles.iter().map(first_line).collect()
}

/// `a` uses `b`, whose items these are.
fn with_b(items: &str) -> Vec<String> {
    cycles_in(&format!(
        "mod a {{ use crate::b::B; pub struct A; pub fn f() {{}} made!(M); pub mod deep {{ pub fn g() {{}} }} }}
         mod b {{ pub struct B; {items} }}
         pub use a::{{f, A as Renamed}};
         pub use a::deep::*;"
    ))
}

#[test]
fn each_way_of_naming_a_sibling_closes_a_cycle() {
    for items in [
        "use crate::a::A;",
        "use super::{a::{self}};",
        "pub use crate::a::A;",
        "use crate::a::M;",
        "fn h() { super::a::f() }",
        "fn h() { use crate::a::A; }",
        "fn h() { println!(\"{}\", 1 + crate::a::deep::g()) }",
        "struct S(Vec<crate::Renamed>);",
        "use crate::g;",
        "use super::*; fn h() { f() }",
        "mod inner { use crate::a::A; }",
    ] {
        assert_eq!(with_b(items), ["a -> b -> a"], "{items}");
    }
}

#[test]
fn what_only_looks_like_a_use_closes_none() {
    for items in [
        "use std::a::A;",
        "use crate::Upstream;",
        "use super::*; fn h(f: u8) { println!(\"{}\", f + x.g()) }",
        "use super::*; fn f() {} fn h() { f() }",
        "#[cfg(test)] mod tests { use crate::a::A; }",
    ] {
        assert_eq!(with_b(items), [""; 0], "{items}");
    }
}

#[test]
fn a_parent_may_use_its_child_or_be_used_by_it_but_not_both() {
    let family = |parent| {
        cycles_in(&format!(
            "mod p {{ struct Shared; {parent} mod c {{ use super::Shared; pub fn f() {{}} }} }}"
        ))
    };
    assert_eq!(family("pub use c::f;"), [""; 0]);
    assert_eq!(family("pub use c::f; fn g() { f() }"), ["p -> p::c -> p"]);
    assert_eq!(family("fn g() { c::f() }"), ["p -> p::c -> p"]);
}

#[test]
fn a_function_may_have_the_name_of_its_module() {
    let source = "mod a { use crate::run; } mod run { pub fn run() { crate::a::f() } }
                  pub use run::run;";
    assert_eq!(cycles_in(source), ["a -> run -> a"]);
}

#[test]
fn the_command_follows_files_and_names_each_step() {
    let folder = tempfile::tempdir().unwrap();
    Repository::create(folder.path(), "main").unwrap();
    let check = |sources: &[(&str, &str)]| {
        let mut files = Tree::default();
        (sources.iter()).for_each(|(path, text)| files.set(path, *text));
        files.write(folder.path()).unwrap();
        let folder = Some(folder.path().to_owned());
        run(Args { folder }).map_err(|error| error.to_string())
    };
    assert!(check(&[]).unwrap_err().contains("holds no crate"));
    let root = ("tests/t.rs", "mod a; #[path = \"x/y.rs\"] mod c; mod d;");
    let error = check(&[("Cargo.toml", ""), root]).unwrap_err();
    assert_eq!(error, "cannot read tests/a.rs");
    let one_way = [
        ("tests/a/mod.rs", "mod b;"),
        ("tests/a/b.rs", "use crate::c::C;"),
        ("tests/x/y.rs", "use crate::d::D;"),
        ("tests/d.rs", ""),
    ];
    assert_eq!(check(&one_way), Ok(()));
    assert_eq!(
        check(&[("tests/d.rs", "use crate::a::A;")]).unwrap_err(),
        "import cycles:\n\na -> c -> d -> a\n  tests/a/b.rs uses crate::c::C\n  \
         tests/x/y.rs uses crate::d::D\n  tests/d.rs uses crate::a::A\n"
    );
}
