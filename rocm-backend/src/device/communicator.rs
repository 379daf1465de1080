//! Collectives. Each is launched by its call and never waits on a tape, where the other ranks would
//! wait with it.

use super::buffer::Buffer;
use super::ops::Device;
use crate::error::{Error, Result};
use crate::exec::{threads, Access, Inherited};
use crate::hip::{fork, reduced_type, Collective, Hip, Rccl};
use crate::ir::DType;
use crate::membership::{self, Member, Ticket};
use crate::ranks::{check_world_size, meet, Lane, Rendezvous, Seat};
use crate::settings;
use candle_kernels::hip::args::Address;
use parking_lot::Mutex;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::Arc;
use std::time::Duration;

/// One rank.
pub struct Communicator {
    member: Arc<Member>,
    /// Turns are taken in the order of their launches.
    calling: Mutex<()>,
}

/// One rank's call of a collective.
pub struct Part<'a> {
    pub name: &'static str,
    pub collective: Collective,
    /// In words, all that the ranks must agree on.
    pub what: &'a str,
    /// With the bytes that are read. A rank that only receives has none.
    pub input: Option<(&'a Buffer, Range<usize>)>,
    pub output_bytes: usize,
}

impl Communicator {
    /// A rank for each device, in their order.
    pub fn for_devices(devices: &[&Device]) -> Result<Vec<Self>> {
        check_world_size(devices.len())?;
        for (rank, device) in devices.iter().enumerate() {
            let ordinal = device.ordinal();
            if let Some(other) = (0..rank).find(|&other| devices[other].ordinal() == ordinal) {
                return Err(Error::rendezvous(format!(
                    "ranks {other} and {rank} are both on GPU {ordinal}, and each needs its own"
                )));
            }
        }
        let (timeout, rccl) = (settings::rccl_timeout()?, load(devices)?);
        let seats = Seat::for_threads(devices.len(), &rccl.new_id()?)?;
        let gpus = devices.iter().map(|device| device.gpu);
        let members = membership::start(rccl, gpus.zip(seats).collect(), timeout)?;
        Ok(members.into_iter().map(Self::new).collect())
    }

    pub fn join(device: &Device, rendezvous: &Rendezvous) -> Result<Self> {
        rendezvous.check()?;
        let rccl = load(&[device])?;
        let seats = vec![(device.gpu, meet(rendezvous, || rccl.new_id())?)];
        let mut members = membership::start(rccl, seats, rendezvous.timeout)?;
        Ok(Self::new(members.remove(0)))
    }

    fn new(member: Arc<Member>) -> Self {
        let calling = Mutex::new(());
        Self { member, calling }
    }

    pub fn rank(&self) -> usize {
        self.member.rank
    }

    pub fn world_size(&self) -> usize {
        self.member.world_size
    }

    /// Whether RCCL can reduce the type.
    pub fn reduces(dtype: DType) -> bool {
        reduced_type(dtype).is_some()
    }

    pub fn set_timeout(&self, timeout: Duration) {
        if !fork::is_child() {
            self.member.set_timeout(timeout);
        }
    }

    pub fn abort(&self, cause: &str) {
        if !fork::is_child() {
            self.member.give_up(cause);
        }
    }

    /// Those of its peers that exist. A send comes before a receive.
    fn lanes(&self, collective: Collective) -> Vec<Lane> {
        let Collective::Transfer { to, from } = collective else {
            return vec![Lane::All];
        };
        let own = self.rank();
        let peer = |rank: Option<usize>| rank.filter(|&it| it != own && it < self.world_size());
        let sent = peer(to).map(|to| Lane::Pair { from: own, to });
        let received = peer(from).map(|from| Lane::Pair { from, to: own });
        sent.into_iter().chain(received).collect()
    }

    /// For a call whose arguments were refused. If the peers' were not, they get an error too.
    pub fn refuse(&self, collective: Collective, what: &str) {
        if !fork::is_child() {
            let _calling = self.calling.lock();
            (self.lanes(collective).into_iter()).for_each(|lane| self.member.refuse(lane, what));
        }
    }

    /// Whether the buffers have the sizes that RCCL will read and write.
    fn fits(&self, device: &Device, part: &Part) -> bool {
        let (size, output) = (self.world_size(), part.output_bytes);
        let input = part.input.as_ref().map(|(_, range)| range.len());
        let has_sizes = match part.collective {
            Collective::AllReduce(..) => input == Some(output),
            Collective::AllGather => input.and_then(|it| it.checked_mul(size)) == Some(output),
            Collective::ReduceScatter(..) => input.is_some() && input == output.checked_mul(size),
            Collective::Broadcast { root } => {
                root < size && input == (root == self.rank()).then_some(output)
            }
            Collective::Transfer { to, from } => {
                self.lanes(part.collective).len() == to.into_iter().chain(from).count()
                    && input.is_some() == to.is_some()
                    && output == from.map_or(0, |_| input.unwrap_or(output))
            }
        };
        let is_held = |(buffer, range): &(&Buffer, Range<usize>)| {
            device.holds(buffer) && range.end <= buffer.bytes()
        };
        has_sizes && std::ptr::eq(device.gpu, self.member.gpu) && part.input.iter().all(is_held)
    }

    /// The result fails if any rank's input has, or if the communicator breaks before it is whole.
    pub fn run(&self, device: &Device, part: &Part) -> Result<Buffer> {
        fork::check()?;
        if !self.fits(device, part) {
            let error = Error::invalid(part.name, "its buffers do not fit it");
            self.refuse(part.collective, &error.to_string());
            return Err(error);
        }
        let sizes = part.input.iter().map(|(_, range)| range.len());
        let bytes = (sizes.chain([part.output_bytes]).filter(|&bytes| bytes > 0)).min();
        let _calling = self.calling.lock();
        let lanes = self.lanes(part.collective);
        let tickets = self.member.call(&lanes, part.what, bytes.is_some())?;
        // The peers are already waiting in RCCL, and only an abort frees them.
        (self.launch(device, part, bytes, tickets))
            .map_err(|error| (self.member).give_up(&format!("{}: {error}", part.name)))
    }

    fn launch(
        &self,
        device: &Device,
        part: &Part,
        bytes: Option<usize>,
        tickets: Vec<Ticket>,
    ) -> Result<Buffer> {
        let (gpu, context, comm) = (device.gpu, device.gpu.context, self.member.comm()?);
        let input = part.input.as_ref();
        input.map_or(Ok(()), |(buffer, _)| device.settle(buffer))?;
        threads::flush(gpu);
        input.inspect(|(buffer, _)| gpu.flush_before(buffer.slot(), Access::Read));
        let (output, mut drained) = (device.buffer(part.output_bytes), gpu.drain());
        output.slot().is_used.store(true, Relaxed);
        // An input that was never written is sent all the same, so that the ranks stay in step.
        let (mut addresses, mut verdict) = ([Address(0), drained.allocate(output.slot())?], None);
        if let Some((buffer, range)) = input {
            let slot = buffer.slot();
            addresses[0] = Address(drained.allocate(slot)?.0 + range.start as u64);
            verdict = threads::missed_update(gpu, slot).or_else(|| slot.verdict());
        }
        // A wait after the launch would be for the peers, whose calls this thread may make next.
        context.faults.make_room(tickets.len());
        if let Some(bytes) = bytes {
            // SAFETY: `fits` has checked the sizes.
            let enqueue =
                || unsafe { comm.enqueue(part.collective, addresses, bytes, &context.stream) };
            context.traced(part.name, || "RCCL".into(), enqueue)?;
            device.client.counters.lock().collectives += 1;
        }
        let read_in = |ticket: &Ticket| match ticket.turn.lane {
            Lane::Pair { to, .. } if to == self.rank() => None,
            _ => verdict.clone(),
        };
        for ticket in &tickets {
            self.member.launched(ticket.turn, read_in(ticket))?;
        }
        let mut verdicts = Vec::new();
        for ticket in tickets {
            let inputs = Inherited::from_iter(read_in(&ticket));
            verdicts.push(drained.promise(output.slot(), inputs, ticket.promise));
        }
        drop(drained);
        (verdicts.iter()).for_each(|verdict| threads::note(gpu, &device.client, verdict));
        Ok(output)
    }
}

fn load(devices: &[&Device]) -> Result<&'static Rccl> {
    fork::check()?;
    let rccl = Rccl::get(Hip::get()?)?;
    for device in devices {
        rccl.check_serves(&device.info().target)?;
        device.gpu.context.make_current()?;
    }
    Ok(rccl)
}

impl Drop for Communicator {
    fn drop(&mut self) {
        if fork::is_child() {
            return;
        }
        if std::thread::panicking() {
            self.member.give_up("its thread panicked");
        }
        membership::leave(&self.member);
    }
}
