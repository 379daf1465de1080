//! What on this machine keeps HIP from a GPU, and the cures.

use crate::arch::UNKNOWN_TARGET;
use std::io::ErrorKind;
use std::path::Path;
use std::{env, fmt, fs};

pub const OVERRIDE: &str = "HSA_OVERRIDE_GFX_VERSION";
const HIDING: [&str; 4] = [
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "CUDA_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
];

#[derive(Clone, Debug)]
pub struct Problem {
    pub cause: String,
    pub cure: String,
}

impl Problem {
    pub fn new(cause: impl Into<String>, cure: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            cure: cure.into(),
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.cause, self.cure)
    }
}

/// All that may explain why HIP lists no GPU.
pub fn why_no_gpu() -> Vec<Problem> {
    let hiding = HIDING.iter().filter_map(|name| {
        let cause = format!(
            "{name} is set to {:?}, and can hide GPUs",
            env::var_os(name)?
        );
        Some(Problem::new(cause, "unset it"))
    });
    driver_problem("/".as_ref())
        .into_iter()
        .chain(override_problem())
        .chain(hiding)
        .collect()
}

pub fn override_problem() -> Option<Problem> {
    let value = env::var_os(OVERRIDE)?;
    Some(match value.is_empty() {
        true => Problem::new(
            format!("{OVERRIDE} is set but empty, which can make a GPU appear as {UNKNOWN_TARGET}"),
            "unset it",
        ),
        false => Problem::new(
            format!("{OVERRIDE} is set to {value:?}, which relabels every GPU"),
            "unset it: Candle compiles its kernels for the real target, and needs no override",
        ),
    })
}

fn driver_problem(root: &Path) -> Option<Problem> {
    let open = |node: &Path| {
        fs::OpenOptions::new()
            .read(true)
            .write(true)
            .open(node)
            .map(drop)
    };
    let exists = |paths: [&str; 2]| paths.iter().any(|path| root.join(path).exists());
    let pass_devices = "start the container with `--device /dev/kfd --device /dev/dri`";
    let closed = |node: &Path, error| {
        Problem::new(
            format!("cannot open {} ({error})", node.display()),
            "join the `render` and `video` groups, with `sudo usermod -aG render,video $USER`, \
             and log in again; give a container `--group-add` with the device's group number",
        )
    };
    let kfd = root.join("dev/kfd");
    match open(&kfd) {
        Ok(()) => {}
        Err(error) if error.kind() != ErrorKind::NotFound => return Some(closed(&kfd, error)),
        Err(_) if root.join("dev/dxg").exists() => {
            return Some(Problem::new(
                "this is WSL, where ROCm reaches the GPU through /dev/dxg",
                "install AMD's Windows driver and, in WSL, librocdxg (the `amdrocm-wsl` package); \
                 before ROCm 7.13, also set HSA_ENABLE_DXG_DETECTION=1",
            ));
        }
        Err(_) if exists(["sys/module/amdgpu", "sys/class/kfd"]) => {
            let cause = "the amdgpu driver is loaded, but /dev/kfd is missing";
            return Some(Problem::new(cause, pass_devices));
        }
        Err(_) => {
            let mut cure = "install AMD's kernel driver, and run `sudo modprobe amdgpu`".to_owned();
            if exists([".dockerenv", "run/.containerenv"]) {
                cure += &format!(" on the host; then {pass_devices}");
            }
            let cause = "/dev/kfd is missing, and the amdgpu driver is not loaded";
            return Some(Problem::new(cause, cure));
        }
    }
    let nodes = fs::read_dir(root.join("dev/dri"))
        .into_iter()
        .flatten()
        .flatten();
    let nodes = nodes.filter(|node| node.file_name().to_string_lossy().starts_with("renderD"));
    let mut problem = Problem::new("/dev/dri has no render node", pass_devices);
    for node in nodes.map(|node| node.path()) {
        problem = closed(&node, open(&node).err()?);
    }
    Some(problem)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A folder stands for a node that cannot be opened, since root may open any file.
    fn diagnosis(entries: &[&str]) -> String {
        let root = tempfile::tempdir().unwrap();
        for entry in entries {
            let (folder, file) = entry.rsplit_once('/').unwrap_or(("", entry));
            fs::create_dir_all(root.path().join(folder)).unwrap();
            if !file.is_empty() {
                fs::write(root.path().join(entry), "").unwrap();
            }
        }
        driver_problem(root.path()).map_or("none".into(), |problem| problem.to_string())
    }

    #[test]
    fn each_cause_has_its_own_cure() {
        for (entries, says, not) in [
            (&[][..], "modprobe", "--device"),
            (
                &[".dockerenv"],
                "on the host; then start the container",
                "usermod",
            ),
            (&["sys/module/amdgpu/"], "--device /dev/kfd", "modprobe"),
            (&["dev/dxg"], "librocdxg", "modprobe"),
            (&["dev/kfd/"], "usermod", "--device"),
            (&["dev/kfd"], "no render node", "usermod"),
            (
                &["dev/kfd", "dev/dri/renderD128/"],
                "renderD128",
                "--device",
            ),
            (
                &["dev/kfd", "dev/dri/renderD128/", "dev/dri/renderD129"],
                "none",
                "/dev",
            ),
        ] {
            let text = diagnosis(entries);
            assert!(
                text.contains(says) && !text.contains(not),
                "{entries:?}: {text}"
            );
        }
    }
}
