//! Which compiler the build finds.

use kernel_table::build::compiler::Compiler;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

#[test]
fn rocms_clang_serves_where_there_is_no_hipcc() {
    let root = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let root = root.path();
    std::env::set_var("CANDLE_ROCM_CACHE_DIR", root.join("cache"));
    // This compiler's output is the list of its options.
    let script = "#!/bin/sh\nfor last; do :; done\n[ $# = 1 ] || echo \"$@\" >\"$last\"\n";
    let program = root.join("llvm/bin/amdclang++");
    fs::create_dir_all(program.parent().unwrap()).unwrap();
    fs::write(&program, script).unwrap();
    fs::set_permissions(&program, Permissions::from_mode(0o755)).unwrap();

    let (source, code) = (root.join("a.hip"), root.join("a.co"));
    fs::write(&source, "").unwrap();
    let variable = |name: &str| (name == "ROCM_PATH").then(|| root.display().to_string());
    let compiler = Compiler::find(variable).unwrap().unwrap();
    compiler.compile(&source, "gfx1100", &code).unwrap();
    let options = fs::read_to_string(code).unwrap();
    for option in ["-x hip", "-real-true16", "-mcode-object-version=5"] {
        assert!(options.contains(option), "{options}");
    }
}
