//! `candle-rocm doctor`: what this machine has, what is wrong with it, and the cures.

use anyhow::{ensure, Result};
use candle_core::{Device, Tensor};
use rocm_backend::survey::{self, Problem};
use rocm_backend::GpuInfo;
use serde::Serialize;
use std::fmt;
use std::io::Write;

#[derive(clap::Args)]
pub struct Options {
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
pub struct Findings {
    version: &'static str,
    system: String,
    libraries: Vec<Library>,
    embedded_targets: Vec<&'static str>,
    gpus: Vec<Gpu>,
    problems: Vec<Finding>,
}

#[derive(Serialize)]
struct Library {
    name: &'static str,
    version: Option<String>,
    file: Option<String>,
}

#[derive(Serialize)]
struct Gpu {
    ordinal: usize,
    name: String,
    target: String,
    wave_size: usize,
    compute_units: usize,
    memory_bytes: usize,
    integrated: bool,
    best: bool,
    kernels_embedded: bool,
    rocblas: bool,
    usable: bool,
}

#[derive(Serialize)]
struct Finding {
    cause: String,
    cure: String,
}

pub fn run(options: &Options) -> Result<()> {
    let (findings, mut out) = (Findings::gather(), std::io::stdout());
    match options.json {
        true => writeln!(out, "{}", serde_json::to_string_pretty(&findings)?)?,
        false => write!(out, "{findings}")?,
    }
    ensure!(
        findings.gpus.iter().any(|gpu| gpu.usable),
        "no GPU is usable"
    );
    Ok(())
}

impl Findings {
    pub fn gather() -> Self {
        let mut findings = Self {
            version: env!("CARGO_PKG_VERSION"),
            system: system(),
            libraries: Vec::new(),
            embedded_targets: survey::embedded_targets(),
            gpus: Vec::new(),
            problems: Vec::new(),
        };
        findings.find_libraries();
        match survey::gpus() {
            Ok(gpus) => {
                survey::override_problem()
                    .into_iter()
                    .for_each(|problem| findings.note(problem));
                gpus.into_iter().for_each(|info| findings.try_gpu(info));
            }
            Err(error) => {
                survey::why_no_gpu()
                    .into_iter()
                    .for_each(|problem| findings.note(problem));
                if findings.problems.is_empty() {
                    let cure = "see whether `rocminfo` lists the GPU, and `dmesg | grep amdgpu`";
                    findings.note(Problem::new(error.to_string(), cure));
                }
            }
        }
        findings
    }

    fn note(&mut self, Problem { cause, cure }: Problem) {
        self.problems.push(Finding { cause, cure });
    }

    fn find_libraries(&mut self) {
        let libraries = [
            (
                "HIP",
                survey::hip(),
                "install ROCm 6.2 or later, or set ROCM_PATH to its folder",
            ),
            (
                "hiprtc",
                survey::hiprtc(),
                "install it, or do without custom kernels and GPUs that have no embedded kernels",
            ),
            (
                "rocBLAS",
                survey::rocblas(),
                "install it for the fastest products; Candle's own kernels serve meanwhile",
            ),
        ];
        let has_hip = libraries[0].1.is_ok();
        for (name, found, cure) in libraries {
            match &found {
                Err(_) if !has_hip && name != "HIP" => {}
                Err(rocm_backend::Error::Library { reason, .. }) => {
                    self.note(Problem::new(format!("cannot load {name}: {reason}"), cure))
                }
                Err(error) => self.note(Problem::new(error.to_string(), cure)),
                Ok(_) => {}
            }
            let (version, file) = found.ok().map(|found| (found.version, found.file)).unzip();
            let file = file.flatten().map(|file| file.display().to_string());
            self.libraries.push(Library {
                name,
                version,
                file,
            });
        }
    }

    fn try_gpu(&mut self, info: GpuInfo) {
        let ordinal = self.gpus.len();
        let outcome = run_a_kernel(ordinal);
        if let Err(error) = &outcome {
            let message = error.to_string();
            let cause = message.lines().next().unwrap_or_default();
            let cure = format!(
                "cure what is named here, or build with hipcc and CANDLE_ROCM_ARCH={}",
                info.target
            );
            self.note(Problem::new(
                format!("GPU {ordinal} cannot run a kernel: {cause}"),
                cure,
            ));
        }
        self.gpus.push(Gpu {
            ordinal,
            wave_size: info.wave_size,
            compute_units: info.compute_units,
            memory_bytes: info.memory,
            integrated: info.integrated,
            best: survey::best_ordinal().is_ok_and(|best| best == ordinal),
            kernels_embedded: self.embedded_targets.contains(&&*info.target),
            rocblas: survey::rocblas_serves(&info.target),
            usable: outcome.is_ok(),
            name: info.name,
            target: info.target,
        });
    }
}

fn run_a_kernel(ordinal: usize) -> Result<()> {
    let rows = Tensor::new(&[[1u32, 2], [3, 4]], &Device::new_rocm(ordinal)?)?;
    let columns = rows.t()?.contiguous()?.to_vec2::<u32>()?;
    ensure!(columns == [[1, 3], [2, 4]], "a transpose gave {columns:?}");
    Ok(())
}

fn system() -> String {
    let read = |file| std::fs::read_to_string(file).unwrap_or_default();
    let release = read("/etc/os-release");
    let name = release
        .lines()
        .find_map(|line| line.strip_prefix("PRETTY_NAME="));
    let kernel = read("/proc/sys/kernel/osrelease");
    format!(
        "{}, kernel {}",
        name.unwrap_or("Linux").trim_matches('"'),
        kernel.trim()
    )
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "candle-rocm {} on {}", self.version, self.system)?;
        for Library {
            name,
            version,
            file,
        } in &self.libraries
        {
            match version {
                Some(version) => {
                    writeln!(f, "{name:<8} {version}, {}", file.as_deref().unwrap_or("?"))?
                }
                None => writeln!(f, "{name:<8} not found")?,
            }
        }
        match &self.embedded_targets[..] {
            [] => writeln!(f, "Kernels  none embedded")?,
            targets => writeln!(f, "Kernels  embedded for {}", targets.join(", "))?,
        }
        for gpu in &self.gpus {
            write!(f, "\n{gpu}")?;
        }
        for Finding { cause, cure } in &self.problems {
            writeln!(f, "\nProblem: {cause}\nCure:    {cure}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let either = |which, yes, no| if which { yes } else { no };
        writeln!(
            f,
            "GPU {}    {}{}",
            self.ordinal,
            self.name,
            either(self.best, " (the default)", "")
        )?;
        writeln!(
            f,
            "         {}, {}, waves of {}, {} compute units, {:.1} GiB",
            self.target,
            either(self.integrated, "integrated", "discrete"),
            self.wave_size,
            self.compute_units,
            self.memory_bytes as f64 / f64::from(1 << 30)
        )?;
        writeln!(
            f,
            "         kernels {}; matmul by {}; {}",
            either(self.kernels_embedded, "embedded", "compiled on first use"),
            either(self.rocblas, "rocBLAS", "Candle's own kernels"),
            either(self.usable, "usable", "NOT USABLE")
        )
    }
}
