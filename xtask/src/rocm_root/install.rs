//! Makes a Debian root with ROCm in it.

use crate::host::{self, as_root, on_path, run};
use crate::process::write_executable;
use anyhow::Result;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

const ADD_ROCM: &[u8] = include_bytes!("add-rocm.sh");
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
/// rocBLAS has data for these, but the simulator does not run them.
const UNUSED_TARGETS: [&str; 7] = [
    "gfx803", "gfx900", "gfx908", "gfx1010", "gfx1101", "gfx1102", "gfx1200",
];

/// How much of ROCm a root holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Parts {
    /// HIP and hiprtc.
    Runtime,
    /// Also hipcc and rocBLAS, and with ROCm 7 hipBLASLt and MIOpen.
    Usual,
    /// hipcc, rocBLAS and RCCL, which Debian has only for ROCm 7.
    Rccl,
}

/// Installs the first of `releases`, such as "6 7", that Debian has.
pub fn root(root: &Path, releases: &str, parts: Parts) -> Result<()> {
    if !on_path("mmdebstrap") || !Path::new(KEYRING).exists() {
        host::install(&["mmdebstrap", "debian-archive-keyring"])?;
    }
    let (parts, size) = match parts {
        Parts::Runtime => ("runtime", "takes about 400 MB"),
        Parts::Usual => ("all", "takes up to 4 GB"),
        Parts::Rccl => ("rccl", "takes about 3 GB"),
    };
    eprintln!(
        "Installing ROCm from Debian in {} (once; {size})",
        root.display()
    );
    let partial = root.with_extension("partial");
    if partial.exists() {
        run(as_root("rm")?
            .args(["-rf", "--one-file-system"])
            .arg(&partial))?;
    }
    // mmdebstrap gives a hook to a shell, so its path travels in a variable.
    let hook = root.with_extension("sh");
    write_executable(&hook, ADD_ROCM)?;
    let exclude = |target| format!("--dpkgopt=path-exclude=/usr/lib/*/rocblas/*{target}*");
    let exclude_from_hipblaslt =
        |targets| format!("--dpkgopt=path-exclude=/usr/lib/*/hipblaslt/*{targets}*");
    run(as_root("env")?
        .arg(format!("ROCM_RELEASES={releases}"))
        .arg(format!("ROCM_PARTS={parts}"))
        .arg(format!("ADD_ROCM={}", hook.display()))
        .args(["mmdebstrap", "--variant=apt"])
        .arg(r#"--customize-hook="$ADD_ROCM" "$1""#)
        .arg(format!("--keyring={KEYRING}"))
        .args(host_apt_options())
        .args(UNUSED_TARGETS.map(exclude))
        .args(["gfx9", "gfx11", "gfx1200"].map(exclude_from_hipblaslt))
        .arg("forky")
        .arg(&partial))?;
    // So that the user can delete the cache.
    let user = fs::metadata("/proc/self")?;
    run(as_root("chown")?
        .args(["-hR", &format!("{}:{}", user.uid(), user.gid())])
        .arg(&partial))?;
    Ok(fs::rename(&partial, root)?)
}

/// The host's settings for reaching its mirror, which mmdebstrap would not read.
fn host_apt_options() -> Vec<String> {
    let settings = ["Check-Valid-Until", "Check-Date", "http::Proxy", "Retries"];
    let dump = Command::new("apt-config")
        .arg("dump")
        .args(settings.map(|name| format!("Acquire::{name}")))
        .output()
        .map(|output| output.stdout)
        .unwrap_or_default();
    String::from_utf8_lossy(&dump)
        .lines()
        .map(|line| format!("--aptopt={line}"))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the hook asks apt to install, if Debian's suites hold these versions.
    fn installed(releases: &str, suites: &[(&str, &str)]) -> Option<String> {
        let root = tempfile::tempdir().unwrap();
        let file = |name| root.path().join(name);
        for folder in ["etc/apt/sources.list.d", "etc/apt/preferences.d"] {
            fs::create_dir_all(file(folder)).unwrap();
        }
        fs::write(file("etc/apt/sources.list"), "deb mirror forky main\n").unwrap();
        let rows = suites.iter().map(|(suite, version)| {
            format!("echo \"$2 | {version} | mirror {suite}/main amd64 Packages\"\n")
        });
        let cache = format!("#!/bin/sh\n{}", String::from_iter(rows));
        write_executable(&file("apt-cache"), cache.as_bytes()).unwrap();
        write_executable(&file("apt-get"), b"#!/bin/sh\necho \"$@\"\n").unwrap();
        fs::write(file("hook"), ADD_ROCM).unwrap();
        let output = Command::new("/bin/sh")
            .args([&file("hook"), root.path()])
            .env("PATH", format!("{}:/usr/bin:/bin", root.path().display()))
            .envs([
                ("MMDEBSTRAP_APT_CONFIG", ""),
                ("ROCM_RELEASES", releases),
                ("ROCM_PARTS", "all"),
            ])
            .output()
            .unwrap();
        let calls = String::from_utf8(output.stdout).unwrap();
        let suite = calls.trim().rsplit_once("librocblas-dev/");
        assert_eq!(output.status.success(), suite.is_some());
        let (install, suite) = suite?;
        let chroot = format!("-o DPkg::Chroot-Directory={} ", root.path().display());
        assert!(install.contains(&chroot), "{install}");
        Some(suite.into())
    }

    #[test]
    fn a_release_is_found_wherever_debian_has_moved_it() {
        let (six, seven) = ("6.4.3-5", "7.2.4-1~exp2");
        let today = [("experimental", seven), ("sid", six), ("forky", six)];
        assert_eq!(installed("6 7", &today).unwrap(), "forky");
        assert_eq!(installed("7", &today).unwrap(), "experimental");

        let uploaded = [("sid", seven), ("forky", six)];
        assert_eq!(installed("6 7", &uploaded).unwrap(), "forky");
        assert_eq!(installed("7", &uploaded).unwrap(), "sid");

        let migrated = [("sid", "10.0.0-1"), ("forky", "7.6.0-1")];
        assert_eq!(installed("6 7", &migrated).unwrap(), "forky");
        assert_eq!(installed("6", &migrated), None);
    }
}
