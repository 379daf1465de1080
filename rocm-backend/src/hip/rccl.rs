//! Collectives through RCCL.

use super::handles::{Handle, Stream};
use super::runtime::{string_at, Hip};
use super::sys::rccl as sys;
use super::{discover, exit, fat_binary};
use crate::error::{Error, Result};
use candle_kernels::hip::args::Address;
use candle_kernels::hip::DType;
use parking_lot::Mutex;
use std::ffi::c_void;
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::OnceLock;
use std::time::Duration;

/// A call that takes longer is waiting for a peer, and only an abort makes it return.
const LONGEST_CALL: Duration = Duration::from_secs(1);

/// How the ranks' values are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReduceOp {
    Sum,
    Prod,
    Max,
    Min,
    /// The mean. For integers it is rounded toward zero.
    Avg,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Collective {
    AllReduce(ReduceOp, DType),
    AllGather,
    ReduceScatter(ReduceOp, DType),
    Broadcast {
        root: usize,
    },
    /// A send, a receive, or both at once.
    Transfer {
        to: Option<usize>,
        from: Option<usize>,
    },
}

pub struct Rccl(sys::Api);

/// One rank's communicator.
pub struct Comm {
    rccl: &'static Rccl,
    handle: Handle<sys::ncclComm>,
    /// Held during a collective's call.
    calling: Mutex<()>,
    has_ended: AtomicBool,
}

/// Calls an RCCL function, and turns its status into a `Result` that names it.
macro_rules! call {
    ($rccl:expr, $function:ident($($argument:expr),*)) => {
        exit::delay().and_then(|_call| {
            $rccl.check(stringify!($function), $rccl.0.$function($($argument),*))
        })
    };
}

impl Rccl {
    pub fn get(hip: &Hip) -> Result<&'static Self> {
        static RCCL: OnceLock<Result<Rccl>> = OnceLock::new();
        (RCCL.get_or_init(|| Self::load(hip)).as_ref()).map_err(Error::clone)
    }

    fn load(hip: &Hip) -> Result<Self> {
        let files = ["librccl.so.1"; 2];
        let rccl = Self(hip.load_companion("RCCL", files, sys::Api::from_library)?);
        // Its file has one name in every release, so it may have brought in another HIP.
        let file = rccl.file().unwrap_or_default();
        match discover::provider(&file, c"hipInit").filter(|its| Some(its) != hip.file().as_ref()) {
            None => Ok(rccl),
            Some(other) => Err(Error::Library {
                library: "RCCL",
                reason: format!("{file:?} is of another ROCm release, whose HIP is {other:?}"),
            }),
        }
    }

    pub fn file(&self) -> Option<PathBuf> {
        discover::file_of(self.0.ncclGetVersion as *const _)
    }

    /// Code that is for no one target may serve this one, so that gets its chance.
    pub fn check_serves(&self, target: &str) -> Result<()> {
        let file = self.file().unwrap_or_default();
        let may_serve =
            |its: &String| its == target || its.ends_with("generic") || its.ends_with("spirv");
        match fat_binary::targets(&file).filter(|all| !all.iter().any(may_serve)) {
            None => Ok(()),
            Some(all) => Err(Error::rendezvous(format!(
                "{file:?} has no kernels for {target}, only for {}",
                all.join(", ")
            ))),
        }
    }

    pub fn version(&self) -> Result<String> {
        let mut code = 0;
        // SAFETY: `code` outlives the call.
        unsafe { call!(self, ncclGetVersion(&mut code))? };
        let (major, minor, patch) = (code / 10_000, code / 100 % 100, code % 100);
        Ok(format!("{major}.{minor}.{patch}"))
    }

    /// What the ranks of a new communicator find each other by.
    pub fn new_id(&self) -> Result<Vec<u8>> {
        let mut id = sys::ncclUniqueId { internal: [0; _] };
        // SAFETY: `id` outlives the call.
        unsafe { call!(self, ncclGetUniqueId(&mut id))? };
        Ok(id.internal.map(|byte| byte as u8).into())
    }

    /// On the current device. It waits for the other ranks, for as long as that takes.
    pub fn join(&'static self, id: &[u8], rank: usize, size: usize) -> Result<Comm> {
        let internal = std::array::from_fn(|at| id.get(at).map_or(0, |&byte| byte as _));
        let (id, mut comm) = (sys::ncclUniqueId { internal }, null_mut());
        // SAFETY: `comm` outlives the call.
        unsafe {
            call!(
                self,
                ncclCommInitRank(&mut comm, size as i32, id, rank as i32)
            )?
        };
        exit::go_first();
        Ok(Comm {
            rccl: self,
            handle: Handle(comm),
            calling: Mutex::new(()),
            has_ended: AtomicBool::new(false),
        })
    }

    fn check(&self, call: &'static str, code: sys::ncclResult_t) -> Result<()> {
        if code == sys::ncclSuccess {
            return Ok(());
        }
        // SAFETY: both give C strings, and the second ignores its argument.
        let [kind, warning] = unsafe {
            let (kind, warning) = (
                self.0.ncclGetErrorString(code),
                self.0.ncclGetLastError(null_mut()),
            );
            [string_at(kind), string_at(warning)]
        };
        let message = match warning.trim() {
            "" => kind,
            warning => format!("{kind}; RCCL's last warning was {warning:?}"),
        };
        Err(Error::Call {
            call,
            code,
            message,
        })
    }
}

/// RCCL has no 16-bit integers, and its 8-bit floats differ from one GPU to another.
pub fn reduced_type(dtype: DType) -> Option<sys::ncclDataType_t> {
    Some(match dtype {
        DType::U8 => sys::ncclUint8,
        DType::U32 => sys::ncclUint32,
        DType::I32 => sys::ncclInt32,
        DType::I64 => sys::ncclInt64,
        DType::BF16 => sys::ncclBfloat16,
        DType::F16 => sys::ncclFloat16,
        DType::F32 => sys::ncclFloat32,
        DType::F64 => sys::ncclFloat64,
        DType::I16 | DType::F8E4M3 => return None,
    })
}

fn reduction(op: ReduceOp, dtype: DType) -> Result<(sys::ncclRedOp_t, sys::ncclDataType_t)> {
    let op = match op {
        ReduceOp::Sum => sys::ncclSum,
        ReduceOp::Prod => sys::ncclProd,
        ReduceOp::Max => sys::ncclMax,
        ReduceOp::Min => sys::ncclMin,
        ReduceOp::Avg => sys::ncclAvg,
    };
    let unsupported = Error::UnsupportedDType {
        op: "RCCL",
        dtype: dtype.name(),
    };
    Ok((op, reduced_type(dtype).ok_or(unsupported)?))
}

impl Comm {
    /// Puts the collective on the stream. `bytes` is the size of the smaller of its two buffers.
    ///
    /// # Safety
    /// The addresses are of device memory of the sizes that the collective reads and writes.
    pub unsafe fn enqueue(
        &self,
        collective: Collective,
        [input, output]: [Address; 2],
        bytes: usize,
        stream: &Stream,
    ) -> Result<()> {
        const BYTE: sys::ncclDataType_t = sys::ncclUint8;
        let _calling = self.calling.lock();
        if self.has_ended.load(SeqCst) {
            return Err(Error::collective("the communicator has ended"));
        }
        let (rccl, comm, stream) = (self.rccl, self.handle.0, stream.handle.0.cast());
        let (input, output) = (input.0 as *const c_void, output.0 as *mut c_void);
        match collective {
            Collective::AllReduce(op, dtype) => {
                let (count, (op, dtype)) = (bytes / dtype.size(), reduction(op, dtype)?);
                call!(
                    rccl,
                    ncclAllReduce(input, output, count, dtype, op, comm, stream)
                )
            }
            Collective::ReduceScatter(op, dtype) => {
                let (count, (op, dtype)) = (bytes / dtype.size(), reduction(op, dtype)?);
                call!(
                    rccl,
                    ncclReduceScatter(input, output, count, dtype, op, comm, stream)
                )
            }
            Collective::AllGather => call!(
                rccl,
                ncclAllGather(input, output, bytes, BYTE, comm, stream)
            ),
            Collective::Broadcast { root } => call!(
                rccl,
                ncclBroadcast(input, output, bytes, BYTE, root as i32, comm, stream)
            ),
            Collective::Transfer { to, from } => {
                call!(rccl, ncclGroupStart())?;
                let sent = to.map_or(Ok(()), |to| {
                    call!(rccl, ncclSend(input, bytes, BYTE, to as i32, comm, stream))
                });
                let received = from.map_or(Ok(()), |from| {
                    call!(
                        rccl,
                        ncclRecv(output, bytes, BYTE, from as i32, comm, stream)
                    )
                });
                let ended = call!(rccl, ncclGroupEnd());
                sent.and(received).and(ended)
            }
        }
    }

    /// What RCCL's own threads have met, such as a connection that broke.
    ///
    /// # Safety
    /// [`Self::end`] has not been called.
    pub unsafe fn check(&self) -> Result<()> {
        let mut status = sys::ncclSuccess;
        call!(self.rccl, ncclCommGetAsyncError(self.handle.0, &mut status))?;
        self.rccl.check("RCCL's transport", status)
    }

    /// Frees it. With `aborts`, its kernels stop waiting for peers, and leave garbage.
    pub fn end(&self, aborts: bool) {
        if self.has_ended.swap(true, SeqCst) {
            return;
        }
        let _calling = self.calling.try_lock_for(LONGEST_CALL);
        // SAFETY: it is live, and no new call starts. A call that is still waiting must see the
        // abort and return before RCCL frees what it uses. RCCL does not promise that, but it has
        // its streams and threads to wait for first, and nothing else would free that caller.
        let _ = unsafe {
            match aborts {
                true => call!(self.rccl, ncclCommAbort(self.handle.0)),
                false => call!(self.rccl, ncclCommDestroy(self.handle.0)),
            }
        };
    }
}
