//! `candle-rocm doctor`: what this machine has, what is wrong with it, and the cures.

pub mod trial;

use crate::gpu;
use crate::privacy::anonymous;
use anyhow::{ensure, Result};
use rocm_backend::probe::{self, Problem};
use rocm_backend::{GpuInfo, Tuning, TuningFile};
use serde::Serialize;
use std::io::{self, Write};
use std::time::Duration;

/// Enough for a slow machine to compile a kernel file and to load rocBLAS.
pub const TIME_LIMIT: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Options {
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
    /// Give up on a GPU after this long
    #[arg(long, value_name = "SECONDS", default_value_t = TIME_LIMIT.as_secs())]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    timeout: u64,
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
    rocblas_types: Vec<&'static str>,
    /// The one that is in use.
    tuning_file: Option<String>,
    usable: bool,
    /// The other GPUs whose memory it can use directly.
    reaches: Vec<usize>,
}

#[derive(Serialize)]
struct Finding {
    cause: String,
    cure: String,
}

pub fn run(options: &Options) -> Result<()> {
    let (limit, mut out) = (Duration::from_secs(options.timeout), io::stdout());
    let findings = match options.json {
        true => Findings::gather(limit, &mut io::sink())?,
        false => Findings::gather(limit, &mut out)?,
    };
    if options.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&findings)?)?;
    }
    ensure!(
        findings.gpus.iter().any(|gpu| gpu.usable),
        "no GPU is usable"
    );
    Ok(())
}

impl Findings {
    /// Writes each finding before it looks for the next, in case that is the end of the machine.
    pub fn gather(limit: Duration, out: &mut dyn Write) -> Result<Self> {
        let mut findings = Self {
            version: env!("CARGO_PKG_VERSION"),
            system: system(),
            libraries: Vec::new(),
            embedded_targets: probe::embedded_targets(),
            gpus: Vec::new(),
            problems: Vec::new(),
        };
        writeln!(
            out,
            "candle-rocm {} on {}",
            findings.version, findings.system
        )?;
        findings.find_libraries();
        findings.write_software(out)?;
        match probe::gpus() {
            Ok(gpus) => {
                probe::override_problem()
                    .into_iter()
                    .for_each(|problem| findings.note(problem));
                for info in &gpus {
                    findings.try_gpu(info.clone(), limit, out)?;
                }
                findings.find_peers(out)?;
                findings.try_rccl(&gpus);
            }
            Err(error) => {
                probe::why_no_gpu()
                    .into_iter()
                    .for_each(|problem| findings.note(problem));
                if findings.problems.is_empty() {
                    let cure = "see whether `rocminfo` lists the GPU, and `dmesg | grep amdgpu`";
                    findings.note(Problem::new(error.to_string(), cure));
                }
            }
        }
        for Finding { cause, cure } in &findings.problems {
            writeln!(out, "\nProblem: {cause}\nCure:    {cure}")?;
        }
        Ok(findings)
    }

    fn note(&mut self, Problem { cause, cure }: Problem) {
        let cause = anonymous(&cause);
        self.problems.push(Finding { cause, cure });
    }

    fn find_libraries(&mut self) {
        let libraries = [
            (
                "HIP",
                probe::hip(),
                "install ROCm 6.2 or later, or set ROCM_PATH to its folder",
            ),
            (
                "hiprtc",
                probe::hiprtc(),
                "install it, or do without custom kernels and GPUs that have no embedded kernels",
            ),
            (
                "rocBLAS",
                probe::rocblas(),
                "install it, as it is faster for some types; Candle's own kernels serve meanwhile",
            ),
            ("RCCL", probe::rccl(), ""),
        ];
        let has_hip = libraries[0].1.is_ok();
        for (name, found, cure) in libraries {
            match &found {
                Err(_) if !has_hip && name != "HIP" => {}
                // Only several GPUs need it, and their own problems come first.
                Err(_) if name == "RCCL" => {}
                Err(rocm_backend::Error::Library { reason, .. }) => {
                    self.note(Problem::new(format!("cannot load {name}: {reason}"), cure))
                }
                Err(error) => self.note(Problem::new(error.to_string(), cure)),
                Ok(_) => {}
            }
            let (version, file) = found.ok().map(|found| (found.version, found.file)).unzip();
            let file = file
                .flatten()
                .map(|file| anonymous(&file.to_string_lossy()));
            self.libraries.push(Library {
                name,
                version,
                file,
            });
        }
    }

    fn write_software(&self, out: &mut dyn Write) -> io::Result<()> {
        for library in &self.libraries {
            let (name, file) = (library.name, library.file.as_deref().unwrap_or("?"));
            match &library.version {
                Some(version) => writeln!(out, "{name:<8} {version}, {file}")?,
                None => writeln!(out, "{name:<8} not found")?,
            }
        }
        match &self.embedded_targets[..] {
            [] => writeln!(out, "Kernels  none embedded"),
            targets => writeln!(out, "Kernels  embedded for {}", targets.join(", ")),
        }
    }

    fn try_gpu(&mut self, info: GpuInfo, limit: Duration, out: &mut dyn Write) -> Result<()> {
        let either = |which, yes, no| if which { yes } else { no };
        let ordinal = self.gpus.len();
        let best = probe::best_ordinal().is_ok_and(|best| best == ordinal);
        // On RDNA, whose waves have 32 lanes, HIP counts pairs of compute units.
        let is_rdna = info.target.starts_with("gfx1") && info.wave_size == 32;
        let compute_units = info.compute_units * if is_rdna { 2 } else { 1 };
        writeln!(
            out,
            "\nGPU {ordinal}    {}{}\n         {}, {}, waves of {}, {compute_units} compute units, {:.1} GiB",
            info.name,
            either(best, " (the default)", ""),
            info.target,
            either(info.integrated, "integrated", "discrete"),
            info.wave_size,
            info.memory as f64 / f64::from(1 << 30)
        )?;
        let trial = trial::of(ordinal, &info, limit)?;
        let kernels_embedded = probe::has_embedded_kernels(&info.target);
        let offered = trial::offered(&info).into_iter().filter(|_| trial.rocblas);
        let rocblas_types = Vec::from_iter(offered.map(|dtype| dtype.as_str()));
        let matmul = match (trial.usable, &rocblas_types[..]) {
            (false, _) => String::new(),
            (true, []) => "matmul by Candle's own kernels; ".into(),
            (true, types) => format!("matmul by rocBLAS in {}; ", types.join(", ")),
        };
        writeln!(
            out,
            "         kernels {}; {matmul}{}",
            either(kernels_embedded, "embedded", "compiled on first use"),
            either(trial.usable, "usable", "NOT USABLE")
        )?;
        (trial.problem.into_iter()).for_each(|problem| self.note(problem));
        let tuning_file = self.find_tuning(&info, out)?;
        self.gpus.push(Gpu {
            ordinal,
            wave_size: info.wave_size,
            compute_units,
            memory_bytes: info.memory,
            integrated: info.integrated,
            best,
            kernels_embedded,
            rocblas: trial.rocblas,
            rocblas_types,
            tuning_file,
            usable: trial.usable,
            reaches: Vec::new(),
            name: info.name,
            target: info.target,
        });
        Ok(())
    }

    fn try_rccl(&mut self, gpus: &[GpuInfo]) {
        let team = gpu::team_of(None);
        let check = |&ordinal: &usize| probe::check_rccl(&gpus[ordinal]);
        let cause = match team.iter().try_for_each(check) {
            Err(_) if team.len() < 2 => return,
            Err(rocm_backend::Error::Library { reason, .. }) => {
                format!("cannot load RCCL: {reason}")
            }
            Err(rocm_backend::Error::Rendezvous { reason, .. }) => reason,
            Err(error) => error.to_string(),
            Ok(()) => return,
        };
        let cure = "install an RCCL for these GPUs, if they are to share one model or training run";
        self.note(Problem::new(cause, cure));
    }

    fn find_peers(&mut self, out: &mut dyn Write) -> Result<()> {
        let count = self.gpus.len();
        for gpu in self.gpus.iter_mut().filter(|_| count > 1) {
            let own = gpu.ordinal;
            let others = (0..count).filter(|&other| other != own);
            let (direct, indirect): (Vec<_>, _) =
                others.partition(|&other| probe::reaches(own, other).unwrap_or(false));
            let ways = [(&direct, "directly"), (&indirect, "through the host")];
            let ways = ways.into_iter().filter(|(gpus, _)| !gpus.is_empty());
            let ways = Vec::from_iter(ways.map(|(gpus, how)| format!("{gpus:?} {how}")));
            let start = if own == 0 { "\nPeers   " } else { "        " };
            writeln!(out, "{start} GPU {own} reaches {}", ways.join(", and "))?;
            gpu.reaches = direct;
        }
        Ok(())
    }

    /// The file that is in use, if one is.
    fn find_tuning(&mut self, gpu: &GpuInfo, out: &mut dyn Write) -> Result<Option<String>> {
        // The trial has met the same error, and named it.
        let Ok(setup) = probe::setup(gpu) else {
            return Ok(None);
        };
        writeln!(
            out,
            "         tuning: {}",
            anonymous(&setup.file.to_string())
        )?;
        let miopen = setup.miopen.filter(|_| setup.blas != Some(false));
        for (library, is_on) in [("BLAS", setup.blas), ("MIOPEN", miopen)] {
            if let Some(mode) = is_on.map(|is_on| if is_on { "on" } else { "off" }) {
                writeln!(out, "           CANDLE_ROCM_{library}={mode}")?;
            }
        }
        match &setup.file {
            TuningFile::Read(path, tuning) => {
                for tunable in tuning.changes_from(&Tuning::new(&setup.arch)) {
                    writeln!(out, "           {} = {}", tunable.key, tunable.value)?;
                }
                return Ok(Some(anonymous(&path.to_string_lossy())));
            }
            TuningFile::Refused(path, unfit) => self.note(Problem::new(
                format!("cannot use {path:?}: {unfit}"),
                unfit.cure(),
            )),
            TuningFile::Off | TuningFile::Absent(_) => {}
        }
        Ok(None)
    }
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
        anonymous(kernel.trim())
    )
}
