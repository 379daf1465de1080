//! What a process keeps for one GPU. Every `Device` with the same ordinal shares it, because
//! Candle lets their tensors meet in one op, and because each further queue costs idle power.

use super::client::Client;
use super::context::Context;
use super::executor::Executor;
use super::faults::Inherited;
use super::promise::Promise;
use super::queue::{spin_for, Queue};
use super::recorder::{Access, Recorder};
use super::slot::Slot;
use super::verdict::Verdict;
use crate::arch::Target;
use crate::custom::CustomModules;
use crate::error::{notice, Result};
use crate::hip::{fork, Blas, Event, Hip};
use crate::lower::Launcher;
use crate::memory::Readback;
use crate::setup::{Setup, TuningFile};
use candle_kernels::hip::args::Address;
use parking_lot::{Mutex, MutexGuard};
use std::sync::Arc;

/// With this many jobs in the queue, a thread that adds one waits until they are launched.
const MAX_QUEUED: usize = 64;

static OPEN: Mutex<Vec<&'static Gpu>> = Mutex::new(Vec::new());

pub struct Gpu {
    pub context: &'static Context,
    pub target: Arc<Target>,
    pub queue: Queue,
    executor: Mutex<Executor>,
    recorders: Mutex<Vec<Arc<Recorder>>>,
    pub readback: Mutex<Readback>,
    pub custom_modules: Mutex<CustomModules>,
    /// For callers, whose settings on it must not reach our matmuls.
    pub lent_blas: Mutex<Option<Blas>>,
    /// For collectives, which need one each while they are in flight.
    pub spare_events: Mutex<Vec<Event>>,
}

/// The executor, after it has launched all that was in the queue.
pub struct Drained<'a> {
    gpu: &'a Gpu,
    executor: MutexGuard<'a, Executor>,
}

impl Gpu {
    pub fn get(ordinal: usize) -> Result<&'static Self> {
        fork::check()?;
        let mut open = OPEN.lock();
        if let Some(gpu) = open.iter().find(|gpu| gpu.context.ordinal == ordinal) {
            return Ok(gpu);
        }
        let gpu = &*Box::leak(Box::new(Self::open(ordinal)?));
        let thread = std::thread::Builder::new().name(format!("rocm-launch-{ordinal}"));
        if let Err(error) = thread.spawn(|| gpu.serve()) {
            gpu.queue.abandon();
            notice(format_args!(
                "callers launch their own ops, for lack of a thread: {error}"
            ));
        }
        open.push(gpu);
        Ok(gpu)
    }

    pub(super) fn all() -> Vec<&'static Self> {
        OPEN.lock().clone()
    }

    fn open(ordinal: usize) -> Result<Self> {
        let hip = Hip::get()?;
        let setup = Setup::of(hip, &hip.describe(ordinal)?)?;
        let context = &*Box::leak(Box::new(Context::open(ordinal)?));
        if let TuningFile::Refused(path, unfit) = &setup.file {
            notice(format_args!(
                "GPU {ordinal} runs with the default tuning, not {path:?}: {unfit}; {}",
                unfit.cure()
            ));
        }
        Ok(Self {
            context,
            target: Arc::new(setup.target()),
            queue: Queue::default(),
            executor: Mutex::new(Executor::new(context)?),
            recorders: Mutex::default(),
            readback: Mutex::new(Readback::new(context.hip)?),
            custom_modules: Mutex::default(),
            lent_blas: Mutex::default(),
            spare_events: Mutex::default(),
        })
    }

    /// The launch thread.
    fn serve(&self) {
        loop {
            self.queue.wait_for_work();
            self.drain();
        }
    }

    /// Launches all that is in the queue.
    pub fn drain(&self) -> Drained<'_> {
        let executor = spin_for(|| self.executor.try_lock());
        self.drained(executor.unwrap_or_else(|| self.executor.lock()))
    }

    fn drained<'a>(&'a self, mut executor: MutexGuard<'a, Executor>) -> Drained<'a> {
        executor.drain(&self.queue, || self.release_memory());
        Drained {
            gpu: self,
            executor,
        }
    }

    /// Sees to it that the queue's jobs get launched, and does not wait for that unless it is long.
    pub fn start(&self) {
        if self.queue.len() >= MAX_QUEUED {
            self.drain();
        } else if !self.queue.call() {
            // The GPU may be idle, and should not stay so while the launch thread wakes.
            self.executor
                .try_lock()
                .map(|executor| self.drained(executor));
            self.queue.wake();
        }
    }

    pub fn compile_pending_kernels(&self) {
        let pending = self.drain().executor.stream.generated.pending();
        pending.iter().for_each(|request| request.compile());
    }

    pub(super) fn has_recorders(&self) -> bool {
        !self.recorders.lock().is_empty()
    }

    pub(super) fn new_recorder(&self, client: &Arc<Client>) -> Arc<Recorder> {
        let recorder = Arc::new(Recorder::new(client.clone()));
        self.recorders.lock().push(recorder.clone());
        recorder
    }

    /// Puts the pending ops of some recorders in the queue.
    pub fn flush_where(&self, is_due: impl Fn(&Recorder) -> bool) {
        let recorders = self.recorders.lock();
        (recorders.iter().filter(|recorder| is_due(recorder)))
            .for_each(|recorder| recorder.flush(&self.queue));
    }

    /// The same for the ops of any thread that are all that keeps some memory.
    pub fn release_memory(&self) {
        let recorders = self.recorders.lock();
        recorders
            .iter()
            .for_each(|recorder| recorder.release_memory(&self.queue));
    }

    /// The same for all the ops that an access to the buffer must follow.
    pub fn flush_before(&self, slot: &Slot, access: Access) {
        if slot.has_pending(access) {
            self.flush_where(|recorder| recorder.precedes(slot, access));
        }
    }

    /// Flushes recorders that will get no more ops. It calls no HIP function, so it is safe in
    /// any destructor.
    pub fn retire(&self, is_retired: impl Fn(&Recorder) -> bool) {
        let mut recorders = self.recorders.lock();
        for recorder in recorders.extract_if(.., |recorder| is_retired(recorder)) {
            recorder.flush(&self.queue);
        }
        if self.queue.len() > 0 {
            self.queue.wake();
        }
    }
}

impl Drained<'_> {
    pub fn cached_plans(&self) -> usize {
        self.executor.plans.len()
    }

    /// Gives the buffer its memory if it has none, and makes the GPU the thread's current one.
    pub fn allocate(&mut self, slot: &Slot) -> Result<Address> {
        let (gpu, context) = (self.gpu, self.gpu.context);
        context.make_current()?;
        slot.allocate().or_else(|error| {
            if !context.memory.may_have_room_later(&error) {
                return Err(error);
            }
            gpu.release_memory();
            self.executor.drain(&gpu.queue, || gpu.release_memory());
            slot.allocate()
        })
    }

    /// Fills a new buffer of the size of `data`.
    pub fn upload(&mut self, to: &Slot, data: &[u8]) -> Result<()> {
        let (address, stream) = (self.allocate(to)?, &self.gpu.context.stream);
        let data = &data[..to.bytes.min(data.len())];
        // SAFETY: the buffer has room for `data`.
        unsafe { self.executor.stream.staging.upload(stream, address, data) }
    }

    /// For launches that belong to no plan, on buffers that have been lent.
    pub fn launch(
        &mut self,
        op_name: &'static str,
        client: &Client,
        lower: impl FnOnce(&mut Launcher) -> Result<()>,
    ) -> Result<()> {
        let (stream, target) = (&mut self.executor.stream, client.target.lock().clone());
        stream.op_name = op_name;
        let outcome = lower(&mut Launcher {
            stream,
            target: &target,
            op_name,
        });
        client.counters.lock().launches += std::mem::take(&mut stream.launches);
        outcome
    }

    /// For the result of a collective that has just been launched.
    pub fn promise(&mut self, slot: &Slot, inputs: Inherited, promise: Promise) -> Verdict {
        let verdict = self.gpu.context.faults.open_with(inputs, Some(promise));
        slot.set_verdict(Some(verdict.clone()));
        verdict
    }

    /// From now on the buffer is sound only if all of `verdicts` pass.
    pub fn spoil(&mut self, slot: &Slot, verdicts: &[Verdict]) -> Option<Verdict> {
        let mut all = Inherited::from_iter(slot.verdict());
        for verdict in verdicts {
            if !all.contains(verdict) {
                all.push(verdict.clone());
            }
        }
        let joined = self.gpu.context.faults.join(all);
        slot.set_verdict(joined.clone());
        joined
    }
}
