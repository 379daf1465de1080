//! `CANDLE_ROCM_TRACE`: a Chrome trace of the ops as submitted, and of the launches as they ran.

use crate::error::notice;
use crate::error::{Error, Result};
use crate::hip::{Event, Hip, Stream};
use parking_lot::Mutex;
use serde_json::Value;
use std::fmt::Write as _;
use std::fs::{File, TryLockError};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Instant;

/// Beyond this many launches the trace waits for the GPU, so that it can use its events again.
const MAX_UNTIMED: usize = 4096;
const END: &str = "\n]\n";

/// All GPUs share it. It is whole JSON after every write, since a process may end at any time.
struct Output {
    path: PathBuf,
    /// With the position of `END`. `None` once a write has failed.
    file: Mutex<Option<(File, u64)>>,
    epoch: Instant,
}

static OUTPUT: LazyLock<Result<Option<Output>>> = LazyLock::new(|| {
    let path = std::env::var_os("CANDLE_ROCM_TRACE").filter(|path| !path.is_empty());
    path.map(|path| Output::create(path.into())).transpose()
});

impl Output {
    fn create(mut path: PathBuf) -> Result<Self> {
        let start = r#"[{"name":"start","ph":"i","s":"g","ts":0,"pid":0,"tid":0}"#;
        let created =
            claim(&mut path).and_then(|mut file| write!(file, "{start}{END}").map(|()| file));
        let file = created.map_err(|error| failure(&path, error))?;
        Ok(Self {
            file: Mutex::new(Some((file, start.len() as u64))),
            path,
            epoch: Instant::now(),
        })
    }

    /// A full disk ends the trace, but not the work that is being traced.
    fn append(&self, entries: &str) {
        let mut open = self.file.lock();
        let Some((file, end)) = &mut *open else {
            return;
        };
        match file.write_all_at([entries, END].concat().as_bytes(), *end) {
            Ok(()) => *end += entries.len() as u64,
            Err(error) => {
                let _ = file.set_len(*end + END.len() as u64);
                let _ = file.write_all_at(END.as_bytes(), *end);
                notice(format_args!("{}; it ends here", failure(&self.path, error)));
                *open = None;
            }
        }
    }

    fn now(&self) -> f64 {
        self.epoch.elapsed().as_secs_f64() * 1e6
    }
}

/// Opens it empty. If another process is writing there, as a rank may be, this one takes another name.
fn claim(path: &mut PathBuf) -> std::io::Result<File> {
    let mut options = File::options();
    let file = options.write(true).create(true).open(&*path)?;
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        path.set_extension(format!("{}.json", std::process::id()));
        notice(format_args!(
            "another process has the trace's file, so this one writes {path:?}"
        ));
        return File::create(path);
    }
    // Unlike `set_len`, this also takes a device.
    options.truncate(true).open(path).map(|_| file)
}

fn failure(path: &std::path::Path, error: std::io::Error) -> Error {
    Error::Trace {
        path: path.into(),
        reason: error.to_string(),
    }
}

struct Launch {
    op: &'static str,
    kernel: String,
    events: [Event; 2],
}

/// One GPU's part: a process in the trace, with one thread for ops and one for launches.
pub struct Trace {
    output: &'static Output,
    hip: &'static Hip,
    stream: Stream,
    ordinal: usize,
    entries: String,
    untimed: Vec<Launch>,
    spare: Vec<Event>,
}

impl Trace {
    pub fn start(hip: &'static Hip, stream: Stream, ordinal: usize) -> Result<Option<Self>> {
        let name = |(thread, name)| {
            format!(",\n{{\"name\":\"thread_name\",\"ph\":\"M\",\"pid\":{ordinal},\"tid\":{thread},\"args\":{{\"name\":\"{name}\"}}}}")
        };
        let output = OUTPUT.as_ref().map_err(Error::clone)?;
        Ok(output.as_ref().map(|output| Self {
            output,
            hip,
            stream,
            ordinal,
            entries: [(0, "ops"), (1, "GPU")].map(name).concat(),
            untimed: Vec::new(),
            spare: Vec::new(),
        }))
    }

    pub fn submitted(&mut self, name: &str, operands: String) {
        let (now, ordinal) = (self.output.now(), self.ordinal);
        let _ = write!(
            self.entries,
            ",\n{{\"name\":{},\"cat\":\"op\",\"ph\":\"i\",\"ts\":{now:.3},\"pid\":{ordinal},\"tid\":0,\"args\":{{\"operands\":{}}}}}",
            Value::from(name),
            Value::from(operands)
        );
    }

    pub fn missed(&mut self, pattern: &str, reason: &str) {
        let (now, ordinal) = (self.output.now(), self.ordinal);
        let _ = write!(
            self.entries,
            ",\n{{\"name\":{},\"cat\":\"unfused\",\"ph\":\"i\",\"ts\":{now:.3},\"pid\":{ordinal},\"tid\":0,\"args\":{{\"why\":{}}}}}",
            Value::from(pattern),
            Value::from(reason)
        );
    }

    pub fn timed<T>(
        &mut self,
        op: &'static str,
        kernel: String,
        launch: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if self.untimed.len() == MAX_UNTIMED {
            self.write()?;
        }
        let start = self.mark()?;
        let launched = launch()?;
        let events = [start, self.mark()?];
        self.untimed.push(Launch { op, kernel, events });
        Ok(launched)
    }

    fn mark(&mut self) -> Result<Event> {
        let event = self
            .spare
            .pop()
            .map_or_else(|| Event::timed(self.hip), Ok)?;
        event.record(&self.stream).map(|()| event)
    }

    /// Waits for the GPU, and writes all that has happened.
    pub fn write(&mut self) -> Result<()> {
        let last = self.mark()?;
        last.wait()?;
        let (now, ordinal) = (self.output.now(), self.ordinal);
        for Launch { op, kernel, events } in self.untimed.drain(..) {
            let (op, kernel) = (Value::from(op), Value::from(kernel));
            let start = now - events[0].micros_until(&last)?;
            let length = events[0].micros_until(&events[1])?;
            let _ = write!(
                self.entries,
                ",\n{{\"name\":{kernel},\"cat\":\"launch\",\"ph\":\"X\",\"ts\":{start:.3},\"dur\":{length:.3},\"pid\":{ordinal},\"tid\":1,\"args\":{{\"op\":{op}}}}}"
            );
            self.spare.extend(events);
        }
        self.spare.push(last);
        self.output.append(&std::mem::take(&mut self.entries));
        Ok(())
    }
}
