//! The loaded HIP runtime, and its calls that own nothing.

use super::sys::hip as sys;
use super::{diagnose, discover, exit, fork};
use crate::error::{Error, Result};
use candle_kernels::hip::args::Address;
use std::ffi::{c_char, CStr};
use std::path::PathBuf;
use std::sync::OnceLock;

/// The place of the major version in HIP's version number.
const MAJOR: i32 = 10_000_000;

pub struct Hip {
    pub(super) api: sys::Api,
    gpu_count: Result<usize>,
}

/// What a GPU is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GpuInfo {
    /// The product's name.
    pub name: String,
    /// The compiler's name for it.
    pub target: String,
    pub wave_size: usize,
    /// What one block runs on. On RDNA that is a workgroup processor, a pair of compute units.
    pub compute_units: usize,
    /// In bytes, as HIP reports it. An integrated GPU may be able to allocate more.
    pub memory: usize,
    pub integrated: bool,
    /// `xnack+` or `xnack-`, on a GPU that has the two modes.
    pub(crate) xnack: Option<String>,
}

/// Why a library cannot serve a GPU.
pub struct Refusal {
    pub error: Error,
    /// Otherwise memory was short, and a later try may succeed.
    pub is_final: bool,
}

/// # Safety
/// `text` is null or a C string.
pub(super) unsafe fn string_at(text: *const c_char) -> String {
    if text.is_null() {
        return "no description".into();
    }
    CStr::from_ptr(text).to_string_lossy().into_owned()
}

/// Calls a HIP function, and turns its status into a `Result` that names it.
macro_rules! call {
    ($hip:expr, $function:ident($($argument:expr),*)) => {
        $crate::hip::exit::delay().and_then(|_call| {
            $hip.check(stringify!($function), $hip.api.$function($($argument),*))
        })
    };
}
pub(super) use call;

impl Hip {
    /// Fails unless the library is there and lists a GPU.
    pub fn get() -> Result<&'static Self> {
        let hip = Self::library()?;
        hip.gpu_count().map(|_| hip)
    }

    /// It is never unloaded: tearing HIP down at exit is known to abort or hang.
    pub fn library() -> Result<&'static Self> {
        static HIP: OnceLock<Result<Hip>> = OnceLock::new();
        HIP.get_or_init(Self::load).as_ref().map_err(Error::clone)
    }

    fn load() -> Result<Self> {
        let files = ["libamdhip64.so.7", "libamdhip64.so.6"];
        let api = discover::load(
            "HIP",
            &discover::library_folders(),
            &files,
            sys::Api::from_library,
        )?;
        fork::watch();
        exit::go_first();
        let mut hip = Self {
            api,
            gpu_count: Ok(0),
        };
        hip.gpu_count = hip.count_gpus();
        Ok(hip)
    }

    fn count_gpus(&self) -> Result<usize> {
        let mut count = 0;
        // SAFETY: `count` outlives the call.
        let listed = unsafe {
            call!(self, hipInit(0)).and_then(|()| call!(self, hipGetDeviceCount(&mut count)))
        };
        let symptom = match listed {
            Ok(()) if count > 0 => return Ok(count as usize),
            Ok(()) => "HIP lists no device".into(),
            Err(error) => error.to_string(),
        };
        let causes = diagnose::why_no_gpu()
            .into_iter()
            .map(|problem| problem.to_string());
        Err(Error::NoGpu {
            reason: Vec::from_iter(causes.chain([symptom])).join("; "),
        })
    }

    pub fn gpu_count(&self) -> Result<usize> {
        self.gpu_count.clone()
    }

    pub fn file(&self) -> Option<PathBuf> {
        discover::file_of(self.api.hipInit as *const _)
    }

    pub(super) fn check(&self, call: &'static str, code: sys::hipError_t) -> Result<()> {
        if code == sys::hipSuccess {
            return Ok(());
        }
        // SAFETY: both take any state and code. The first clears the thread's last error, which
        // rocBLAS would otherwise take for its own.
        let message = unsafe {
            self.api.hipGetLastError();
            string_at(self.api.hipGetErrorString(code))
        };
        Err(Error::Call {
            call,
            code,
            message,
        })
    }

    /// Loads another of ROCm's libraries, from beside this one if it is there. Of its `files` for
    /// HIP 6 and for HIP 7 only one will do: the other would bring in a second HIP.
    pub(super) fn load_companion<Api>(
        &self,
        library: &'static str,
        files: [&str; 2],
        bind: discover::Bind<Api>,
    ) -> Result<Api> {
        let own = self.file().unwrap_or_default();
        // Not from the file's name: another library may have loaded HIP under a plain `.so`.
        let is_later = self.version_number()? >= 7 * MAJOR;
        let beside = own.parent().map(PathBuf::from);
        let mut folders = Vec::from_iter(beside.into_iter().chain(discover::library_folders()));
        folders.dedup();
        let _call = exit::delay()?;
        let api = discover::load(library, &folders, &[files[usize::from(is_later)]], bind)?;
        exit::go_first();
        Ok(api)
    }

    /// As major.minor.build.
    pub fn version(&self) -> Result<String> {
        self.version_number().map(version_text)
    }

    pub fn major_version(&self) -> Result<u32> {
        Ok((self.version_number()? / MAJOR).unsigned_abs())
    }

    fn version_number(&self) -> Result<i32> {
        let mut number = 0;
        // SAFETY: `number` outlives the call.
        unsafe { call!(self, hipRuntimeGetVersion(&mut number))? };
        Ok(number)
    }

    pub fn describe(&self, ordinal: usize) -> Result<GpuInfo> {
        fork::check()?;
        let count = self.gpu_count()?;
        if ordinal >= count {
            return Err(Error::NoSuchDevice { ordinal, count });
        }
        // SAFETY: zero is a valid value of each field, and HIP terminates both strings.
        unsafe {
            let mut properties: sys::hipDeviceProp_tR0600 = std::mem::zeroed();
            call!(
                self,
                hipGetDevicePropertiesR0600(&mut properties, ordinal as i32)
            )?;
            let with_features = string_at(properties.gcnArchName.as_ptr());
            Ok(GpuInfo {
                name: string_at(properties.name.as_ptr()),
                target: with_features.split(':').take(1).collect(),
                xnack: (with_features.split(':'))
                    .find(|feature| feature.starts_with("xnack"))
                    .map(String::from),
                wave_size: properties.warpSize as usize,
                compute_units: properties.multiProcessorCount.max(1) as usize,
                memory: properties.totalGlobalMem,
                integrated: properties.integrated != 0,
            })
        }
    }

    /// Whether one GPU's kernels can be given the other's memory.
    pub fn reaches(&self, from: usize, to: usize) -> Result<bool> {
        let mut can = 0;
        // SAFETY: `can` outlives the call.
        unsafe {
            call!(
                self,
                hipDeviceCanAccessPeer(&mut can, from as i32, to as i32)
            )?
        };
        Ok(can != 0)
    }

    /// The current device is per thread, and other libraries change it: set it on each entry.
    pub fn make_current(&self, ordinal: usize) -> Result<()> {
        // SAFETY: takes no pointer.
        unsafe { call!(self, hipSetDevice(ordinal as i32)) }
    }

    pub fn free_memory(&self) -> Result<usize> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: both outlive the call.
        unsafe { call!(self, hipMemGetInfo(&mut free, &mut total))? };
        Ok(free)
    }

    /// For an error of HIP's.
    pub fn is_out_of_memory(error: &Error) -> bool {
        matches!(error, Error::Call { code, .. } if *code == sys::hipErrorOutOfMemory)
    }

    /// `None` when the current device is out of memory.
    pub fn allocate(&self, bytes: usize) -> Result<Option<Address>> {
        let mut pointer = std::ptr::null_mut();
        // SAFETY: `pointer` outlives the call.
        match unsafe { call!(self, hipMalloc(&mut pointer, bytes)) } {
            Err(error) if Self::is_out_of_memory(&error) => Ok(None),
            result => result.map(|()| Some(Address(pointer as u64))),
        }
    }

    /// # Safety
    /// `address` came from [`Self::allocate`], and no work uses it or will.
    pub unsafe fn free(&self, address: Address) -> Result<()> {
        call!(self, hipFree(address.0 as *mut _))
    }
}

fn version_text(number: i32) -> String {
    let (major, minor) = (number / MAJOR, number / 100_000 % 100);
    format!("{major}.{minor}.{}", number % 100_000)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_distributions_build_and_a_later_release_have_versions() {
        assert_eq!(super::version_text(70_152_801), "7.1.52801");
        assert_eq!(super::version_text(121_500_007), "12.15.7");
    }
}
