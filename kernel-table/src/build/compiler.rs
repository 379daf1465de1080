//! Finds and runs the compiler: hipcc, or the clang that it stands for. Both take the same options.

use crate::cache::Entry;
use crate::flags::compiler_flags;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Compiler {
    program: PathBuf,
    version: String,
}

impl Compiler {
    /// `variable` reads the environment.
    pub fn find(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>, String> {
        if let Some(program) = variable("HIPCC") {
            let compiler = Self::probe(program.clone().into());
            return compiler
                .map(Some)
                .map_err(|why| format!("HIPCC is {program}, but {why}"));
        }
        let in_root = |root: &str| {
            let folders = ["bin", "llvm/bin", "lib/llvm/bin"];
            Vec::from(folders.map(|folder| Path::new(root).join(folder)))
        };
        let folders = [
            variable("ROCM_PATH").map_or(Vec::new(), |root| in_root(&root)),
            // A bare name is looked for on `PATH`.
            vec![PathBuf::new()],
            in_root("/opt/rocm"),
            in_root("/opt/rocm/core"),
        ];
        let mut programs = (folders.iter().flatten())
            .flat_map(|folder| ["hipcc", "amdclang++"].map(|name| folder.join(name)));
        Ok(programs.find_map(|program| Self::probe(program).ok()))
    }

    fn probe(program: PathBuf) -> Result<Self, String> {
        let version = run(Command::new(&program).arg("--version"))?;
        Ok(Self { program, version })
    }

    pub fn compile(&self, source: &Path, target: &str, code: &Path) -> Result<(), String> {
        let text = fs::read_to_string(source).map_err(|e| format!("{}: {e}", source.display()))?;
        let mut flags = compiler_flags(target);
        // Version 6 needs ROCm 6.3 to run, and only generic targets need version 6.
        let version = if target.ends_with("-generic") { 6 } else { 5 };
        flags.push(format!("-mcode-object-version={version}"));
        let entry = Entry::new(&self.version, &flags, &text);
        let about_code = |error| format!("{}: {error}", code.display());
        if let Some(cached) = entry.read() {
            return fs::write(code, cached).map_err(about_code);
        }
        let mut command = Command::new(&self.program);
        command.args(["-x", "hip", "--cuda-device-only", "-c", "-nogpuinc"]);
        run(command.args(flags).arg(source).arg("-o").arg(code))?;
        entry.write(&fs::read(code).map_err(about_code)?);
        Ok(())
    }
}

fn run(command: &mut Command) -> Result<String, String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command
        .output()
        .map_err(|error| format!("{program} did not start: {error}"))?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{program} failed: {complaint}"));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
