//! Finds and runs hipcc.

use super::cache::{Entry, COMPILER_FLAGS};
use super::variable;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Hipcc {
    program: PathBuf,
    version: String,
}

impl Hipcc {
    pub fn find() -> Result<Option<Self>, String> {
        if let Some(program) = variable("HIPCC") {
            let hipcc = Self::probe(program.clone().into());
            return hipcc
                .map(Some)
                .map_err(|why| format!("HIPCC is {program}, but {why}"));
        }
        let in_root = |root: &str| Path::new(root).join("bin/hipcc");
        let places = variable("ROCM_PATH").map(|root| in_root(&root)).into_iter();
        let mut places = places.chain([
            "hipcc".into(),
            in_root("/opt/rocm"),
            in_root("/opt/rocm/core"),
        ]);
        Ok(places.find_map(|program| Self::probe(program).ok()))
    }

    fn probe(program: PathBuf) -> Result<Self, String> {
        let version = run(Command::new(&program).arg("--version"))?;
        Ok(Self { program, version })
    }

    pub fn compile(&self, source: &Path, target: &str, code: &Path) -> Result<(), String> {
        let text = fs::read_to_string(source).map_err(|e| format!("{}: {e}", source.display()))?;
        let entry = Entry::new(&self.version, target, &text);
        let about_code = |error| format!("{}: {error}", code.display());
        if let Some(cached) = entry.read() {
            return fs::write(code, cached).map_err(about_code);
        }
        let mut command = Command::new(&self.program);
        command.args(["--genco", "-nogpuinc"]).args(COMPILER_FLAGS);
        command
            .arg(format!("--offload-arch={target}"))
            .arg(source)
            .arg("-o")
            .arg(code);
        run(&mut command).map_err(|why| {
            format!("cannot compile for {target} (CANDLE_ROCM_ARCH chooses the targets): {why}")
        })?;
        entry.write(&fs::read(code).map_err(about_code)?);
        Ok(())
    }
}

fn run(command: &mut Command) -> Result<String, String> {
    let output = command
        .output()
        .map_err(|error| format!("{command:?} did not start: {error}"))?;
    if !output.status.success() {
        return Err(format!(
            "{command:?} failed:\n{}",
            String::from_utf8_lossy(&output.stderr)
        ));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
