use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why the ROCm backend could not do what it was asked.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// One of ROCm's libraries is missing or unusable.
    #[error("cannot load {library}: {reason}. Install ROCm 6.2 or later, or set ROCM_PATH to it")]
    #[non_exhaustive]
    Library {
        library: &'static str,
        reason: String,
    },

    /// HIP loads, but lists no GPU.
    #[error("ROCm found no AMD GPU: {reason}")]
    #[non_exhaustive]
    NoGpu { reason: String },

    /// The ordinal is out of range.
    #[error("there is no ROCm device {ordinal}: HIP lists {count}, numbered from 0")]
    #[non_exhaustive]
    NoSuchDevice { ordinal: usize, count: usize },

    /// A function of one of ROCm's libraries failed.
    #[error("{call} failed: {message} (code {code})")]
    #[non_exhaustive]
    Call {
        call: &'static str,
        code: u32,
        message: String,
    },

    /// The device works afterwards.
    #[error(
        "out of GPU memory: {asked} bytes asked for, {held} held by this process, {free} free"
    )]
    #[non_exhaustive]
    OutOfMemory {
        asked: usize,
        held: usize,
        free: usize,
    },

    /// Kernels could not be compiled or loaded.
    #[error("cannot get the `{module}` kernels for {target}: {reason}")]
    #[non_exhaustive]
    Kernels {
        module: &'static str,
        target: String,
        reason: String,
    },

    /// The op has no meaning for the type.
    #[error("{op} does not take {dtype} on ROCm")]
    #[non_exhaustive]
    UnsupportedDType {
        op: &'static str,
        dtype: &'static str,
    },

    /// The op's operands do not fit.
    #[error("{op} on ROCm: {reason}")]
    #[non_exhaustive]
    InvalidOp { op: &'static str, reason: String },

    /// Found by the GPU, and so reported by reading what was computed from the id.
    #[error("an earlier {op} on ROCm got the invalid index {id} for a dimension of size {size}")]
    #[non_exhaustive]
    InvalidIndex {
        op: &'static str,
        id: i64,
        size: u64,
    },

    /// An op failed when it was started, after the call that submitted it had returned.
    #[error("an earlier {op} on ROCm failed: {cause}")]
    #[non_exhaustive]
    Deferred { op: &'static str, cause: Box<Error> },

    /// A communicator could not be made.
    #[error("the ranks could not form a communicator: {reason}")]
    #[non_exhaustive]
    Rendezvous { reason: String },

    /// A rank's input had failed, or the communicator has broken.
    #[error("a collective on ROCm failed: {reason}")]
    #[non_exhaustive]
    Collective { reason: String },

    /// The process is a copy of one that had started ROCm.
    #[error(
        "ROCm cannot be used after a fork: open the device only in the child, or start the child \
         as a new program"
    )]
    Forked,

    /// Another thread has called `exit`, or `main` has returned.
    #[error("ROCm cannot be used any more, because the process is ending")]
    Exiting,

    /// The file that `CANDLE_ROCM_TRACE` names cannot be written.
    #[error("cannot write the trace {path:?}: {reason}")]
    #[non_exhaustive]
    Trace {
        path: std::path::PathBuf,
        reason: String,
    },

    /// An environment variable has a value that means nothing.
    #[error("{variable} is {value:?}, but must be {expected}")]
    #[non_exhaustive]
    Setting {
        variable: &'static str,
        value: String,
        expected: String,
    },
}

impl Error {
    pub(crate) fn deferred(op: &'static str, cause: Self) -> Self {
        let cause = Box::new(cause);
        Self::Deferred { op, cause }
    }

    pub(crate) fn rendezvous(reason: impl Into<String>) -> Self {
        let reason = reason.into();
        Self::Rendezvous { reason }
    }

    pub(crate) fn collective(reason: impl Into<String>) -> Self {
        let reason = reason.into();
        Self::Collective { reason }
    }

    /// For a notice that we do without a library, where advice to install ROCm would mislead.
    pub(crate) fn into_reason(self) -> String {
        match self {
            Self::Library { reason, .. } => reason,
            other => other.to_string(),
        }
    }

    pub(crate) fn invalid(op: &'static str, reason: impl Into<String>) -> Self {
        Self::InvalidOp {
            op,
            reason: reason.into(),
        }
    }
}

static HAS_NOTICES: AtomicBool = AtomicBool::new(true);

/// As the process ends, everything is refused, and that is no news.
pub(crate) fn end_notices() {
    HAS_NOTICES.store(false, SeqCst);
}

/// Tells the user why things are slow. Unlike `eprintln!`, it survives a closed stderr.
pub(crate) fn notice(text: std::fmt::Arguments) {
    use std::io::Write;
    if HAS_NOTICES.load(SeqCst) {
        let _ = writeln!(std::io::stderr(), "candle-rocm: {text}");
    }
}

/// The same, only the first time that this line is reached.
macro_rules! notice_once {
    ($($text:tt)+) => {{
        static NOTICE: std::sync::Once = std::sync::Once::new();
        NOTICE.call_once(|| $crate::error::notice(format_args!($($text)+)));
    }};
}
pub(crate) use notice_once;
