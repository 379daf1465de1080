//! Just enough of HIP, and of hipcc, to run a test's kernels.

use libloading::Library;
use std::ffi::{c_void, CString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::ptr::null_mut;
use std::sync::{LazyLock, Mutex};
use std::{env, fs};

fn setting(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run under `cargo xtask sim --`"))
}

pub fn rocm_path(relative: &str) -> PathBuf {
    Path::new(&setting("ROCM_PATH")).join(relative)
}

pub fn arch() -> String {
    setting("CANDLE_SIM_ARCH").split(',').next().unwrap().into()
}

pub fn wave_size() -> usize {
    if arch().starts_with("gfx9") {
        64
    } else {
        32
    }
}

pub fn open(path: &Path) -> Library {
    unsafe { Library::new(path) }.unwrap()
}

pub static HIP: LazyLock<Library> = LazyLock::new(|| open(&rocm_path("lib/libamdhip64.so")));

/// Calls a C function that returns a status. The arguments' types give its signature.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr),*)) => {{
        let name = stringify!($name).as_bytes();
        unsafe {
            let function = $library.get::<unsafe extern "C" fn($($crate::hip::call!(@infer $argument)),*) -> i32>(name);
            function.unwrap()($($argument),*)
        }
    }};
    (@infer $argument:expr) => { _ };
}
pub(crate) use call;

/// Compiles a file of `kernels/`, unless the same sources have been compiled the same way.
pub fn compile(program: &Path, arguments: &[&str], file: &str) -> PathBuf {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/simulator/kernels");
    let mut key = DefaultHasher::new();
    (program, arguments).hash(&mut key);
    for source in [file, "common.h"] {
        fs::read(folder.join(source)).unwrap().hash(&mut key);
    }
    let output = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{file}-{:x}", key.finish()));
    if !output.exists() {
        let partial = output.with_extension(std::process::id().to_string());
        let mut command = Command::new(program);
        command
            .args(arguments)
            .args(["-O3", "-std=c++20", "-ffp-contract=off"]);
        command.arg(folder.join(file)).arg("-o").arg(&partial);
        assert!(command.status().unwrap().success(), "{command:?}");
        fs::rename(partial, &output).unwrap();
    }
    output
}

pub struct Module(*mut c_void);

impl Module {
    pub fn new(file: &str) -> Self {
        Self::for_target(file, &arch())
    }

    pub fn for_target(file: &str, target: &str) -> Self {
        let arguments = ["--genco", "-nogpuinc", &format!("--offload-arch={target}")];
        Self::load(fs::read(compile(Path::new(&setting("HIPCC")), &arguments, file)).unwrap())
    }

    pub fn load(image: Vec<u8>) -> Self {
        let mut module = null_mut::<c_void>();
        // HIP reads the image again when it first needs a kernel.
        assert_eq!(
            call!(
                HIP,
                hipModuleLoadData(&raw mut module, image.leak().as_ptr())
            ),
            0
        );
        Module(module)
    }

    /// Runs a kernel whose arguments are all 64 bits wide, and waits for it.
    pub fn run(&self, kernel: &str, workgroups: usize, threads: usize, arguments: &[u64]) {
        let (grid, block) = ([workgroups as u32, 1, 1], [threads as u32, 1, 1]);
        assert_eq!(self.try_run(kernel, grid, block, arguments), 0, "{kernel}");
    }

    /// Returns the status of the wait.
    pub fn try_run(&self, kernel: &str, grid: [u32; 3], block: [u32; 3], arguments: &[u64]) -> i32 {
        let (mut function, name) = (null_mut::<c_void>(), CString::new(kernel).unwrap());
        assert_eq!(
            call!(
                HIP,
                hipModuleGetFunction(&raw mut function, self.0, name.as_ptr())
            ),
            0,
            "{kernel}"
        );
        let pointers: Vec<&u64> = arguments.iter().collect();
        let ([x, y, z], [width, height, depth]) = (grid, block);
        let status = call!(
            HIP,
            hipModuleLaunchKernel(
                function,
                x,
                y,
                z,
                width,
                height,
                depth,
                0u32,
                0usize,
                pointers.as_ptr(),
                0usize
            )
        );
        assert_eq!(status, 0, "{kernel}");
        call!(HIP, hipDeviceSynchronize())
    }
}

pub struct Buffer<T> {
    pub address: u64,
    length: usize,
    element: PhantomData<T>,
}

const DIRECTION_FROM_POINTERS: u32 = 4;

impl<T: Copy + Default> Buffer<T> {
    pub fn try_uninitialized(length: usize) -> Result<Self, i32> {
        let mut address = 0u64;
        match call!(HIP, hipMalloc(&raw mut address, length * size_of::<T>())) {
            0 => Ok(Buffer {
                address,
                length,
                element: PhantomData,
            }),
            status => Err(status),
        }
    }

    pub fn uninitialized(length: usize) -> Self {
        Self::try_uninitialized(length).unwrap()
    }

    pub fn new(values: &[T]) -> Self {
        let buffer = Self::uninitialized(values.len());
        let status = call!(
            HIP,
            hipMemcpy(
                buffer.address,
                values.as_ptr(),
                size_of_val(values),
                DIRECTION_FROM_POINTERS
            )
        );
        assert_eq!(status, 0);
        buffer
    }

    pub fn read(&self) -> Vec<T> {
        let mut values = vec![T::default(); self.length];
        let size = size_of_val(&values[..]);
        assert_eq!(
            call!(
                HIP,
                hipMemcpy(
                    values.as_mut_ptr(),
                    self.address,
                    size,
                    DIRECTION_FROM_POINTERS
                )
            ),
            0
        );
        values
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        assert_eq!(call!(HIP, hipFree(self.address)), 0);
    }
}
