//! What a process runs a GPU with: the defaults, then the user's tuning file, then
//! `CANDLE_ROCM_BLAS` and `CANDLE_ROCM_MIOPEN`.

use crate::arch::{tuning_file, Arch, BlasTuning, MiopenTuning, Rocm, Target, Tuning, Unfit};
use crate::error::Result;
use crate::hip::{Blas, GpuInfo, Hip};
use crate::settings::{self, TuningPlace};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

/// Ours are under 2 KiB.
const MAX_FILE_BYTES: u64 = 64 << 10;

pub struct Setup {
    pub arch: Arch,
    /// What `CANDLE_ROCM_BLAS` says for every type, unless it is `auto`.
    pub blas: Option<bool>,
    /// The same for `CANDLE_ROCM_MIOPEN` and every convolution. It is off if rocBLAS is.
    pub miopen: Option<bool>,
    pub file: TuningFile,
}

pub enum TuningFile {
    /// By `CANDLE_ROCM_TUNING`, or for lack of a home folder.
    Off,
    /// The config folder has none for this GPU.
    Absent(PathBuf),
    Read(PathBuf, Box<Tuning>),
    Refused(PathBuf, Unfit),
}

impl Setup {
    /// It opens no GPU, and times nothing.
    pub(crate) fn of(hip: &Hip, gpu: &GpuInfo) -> Result<Self> {
        let blas = settings::blas()?;
        // MIOpen would load rocBLAS.
        let miopen = blas.filter(|is_on| !is_on).or(settings::miopen()?);
        let mut arch = Arch::new(&gpu.target, gpu.wave_size, gpu.compute_units);
        arch.rocm = Rocm {
            major: hip.major_version()?,
            // To ask may load rocBLAS, which `off` must never do.
            uses_hipblaslt: (blas != Some(false)).then(|| Blas::uses_hipblaslt(hip, gpu)),
        };
        let file = match settings::tuning_place() {
            TuningPlace::Nowhere => TuningFile::Off,
            TuningPlace::File(path) => TuningFile::at(path, &arch),
            TuningPlace::Folder(folder) => {
                let path = folder.join(format!("{}-{}.toml", arch.name, arch.compute_units));
                match path.exists() {
                    true => TuningFile::at(path, &arch),
                    false => TuningFile::Absent(path),
                }
            }
        };
        Ok(Self {
            arch,
            blas,
            miopen,
            file,
        })
    }

    /// What a device that is opened now runs with.
    pub fn target(&self) -> Target {
        self.target_with(match &self.file {
            TuningFile::Read(_, tuning) => Tuning::clone(tuning),
            _ => Tuning::new(&self.arch),
        })
    }

    /// The same if the file held `tuning`.
    pub fn target_with(&self, mut tuning: Tuning) -> Target {
        tuning.blas = self.blas.map_or(tuning.blas, BlasTuning::all);
        tuning.miopen = self.miopen.map_or(tuning.miopen, MiopenTuning::all);
        let arch = self.arch.clone();
        Target { arch, tuning }
    }
}

impl TuningFile {
    fn at(path: PathBuf, arch: &Arch) -> Self {
        match Self::read(&path, arch) {
            Ok(tuning) => Self::Read(path, tuning.into()),
            Err(unfit) => Self::Refused(path, unfit),
        }
    }

    pub fn read(path: &Path, arch: &Arch) -> Result<Tuning, Unfit> {
        let text = text_of(path).map_err(|error| Unfit::Damaged(error.to_string()))?;
        tuning_file::read(&text, arch)
    }

    pub fn text(tuning: &Tuning, arch: &Arch) -> String {
        tuning_file::write(tuning, arch)
    }

    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Off => None,
            Self::Absent(path) | Self::Read(path, _) | Self::Refused(path, _) => Some(path),
        }
    }
}

/// Which tuning is in use.
impl fmt::Display for TuningFile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Off => write!(f, "the defaults; tuning files are off"),
            Self::Absent(_) => write!(f, "the defaults; `candle-rocm tune` may find better"),
            Self::Read(path, _) => write!(f, "{path:?}"),
            Self::Refused(path, _) => write!(f, "the defaults, in place of {path:?}"),
        }
    }
}

fn text_of(path: &Path) -> io::Result<String> {
    // Opening a pipe could wait for ever.
    let about = fs::metadata(path)?;
    if !about.is_file() || about.len() > MAX_FILE_BYTES {
        let most = MAX_FILE_BYTES >> 10;
        return Err(io::Error::other(format!(
            "it is not a plain file of at most {most} KiB"
        )));
    }
    io::read_to_string(fs::File::open(path)?.take(MAX_FILE_BYTES))
}
