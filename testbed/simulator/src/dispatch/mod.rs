//! Runs a kernel: workgroups across the host's cores, and a workgroup's waves in turn.

mod descriptor;
mod packet;

pub use descriptor::KernelDescriptor;
pub use packet::DispatchPacket;

use crate::code::{Block, CodeObject};
use crate::config::CONFIG;
use crate::machine::{Fault, Group, State, Wave, LDS_BYTES};
use crate::{cost, die, lock, stats};
use descriptor::WaveInputs;
use kernel_cost::{Hardware, Launch, Record, Recorder, Resources};
use std::array;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, Mutex};
use std::thread;
use std::time::{Duration, Instant};

/// Shorter dispatches stay on the queue's thread, as more threads would only slow them.
const ALONE_FOR: Duration = Duration::from_micros(300);
/// A wave gives way after this many blocks, in case it is waiting for another.
const BLOCKS_PER_TURN: usize = 4096;
/// RCCL's waves spend most of their time doing just that.
const BLOCKS_PER_SHORT_TURN: usize = 128;

static CORES: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
static IDLE_UNITS: Mutex<Vec<ComputeUnit>> = Mutex::new(Vec::new());

pub struct Dispatch<'a> {
    code: &'a CodeObject,
    packet: &'a DispatchPacket,
    inputs: WaveInputs<'a>,
    name: &'a str,
    descriptor: KernelDescriptor,
    gpu: usize,
    strict: bool,
    is_rccls: bool,
    workgroups: [u64; 3],
    /// The nth workgroup to start is `first + n * stride`, modulo their number.
    first: u64,
    stride: u64,
    started: AtomicU64,
}

/// Holds one workgroup at a time.
#[derive(Default)]
struct ComputeUnit {
    waves: Vec<Wave>,
    order: Vec<usize>,
    group: Group,
}

/// Whether a kernel is one of rocBLAS's, RCCL's or HIP's own. These rely on what the hardware does
/// with stray LDS accesses, or make barriers of atomics, so the LDS and barrier checks skip them.
pub fn is_amds(kernel: &str) -> bool {
    kernel.starts_with("Cijk_")
        || kernel.starts_with("__amd_rocclr_")
        || kernel.contains("rocblas_")
        || is_rccls(kernel)
}

/// Its workgroups wait for those of other GPUs, which may start in another order.
fn is_rccls(kernel: &str) -> bool {
    kernel.contains("ncclDevKernel")
}

impl<'a> Dispatch<'a> {
    pub fn new(
        code: &'a CodeObject,
        packet: &'a DispatchPacket,
        gpu: usize,
        queue: u64,
        id: u64,
    ) -> Self {
        let name = code.kernel_name(packet.kernel).unwrap_or_default();
        let items: u64 = packet
            .workgroup
            .iter()
            .map(|&size| u64::from(size))
            .product();
        if !(1..=1024).contains(&items) || packet.lds_bytes as usize > LDS_BYTES {
            die(format!(
                "kernel {name} asks for a workgroup of {items} with {} bytes of LDS",
                packet.lds_bytes
            ));
        }
        // SAFETY: the queue found `code` by this address.
        let descriptor = unsafe { KernelDescriptor::at(packet.kernel) };
        let mut dispatch = Dispatch {
            code,
            packet,
            inputs: WaveInputs {
                packet,
                family: code.target.family,
                user_sgprs: descriptor.user_sgprs(packet, queue, id),
            },
            name,
            descriptor,
            gpu,
            strict: CONFIG.checks && !is_amds(name),
            is_rccls: is_rccls(name),
            workgroups: array::from_fn(|axis| {
                packet.grid[axis]
                    .div_ceil(packet.workgroup[axis].into())
                    .into()
            }),
            first: 0,
            stride: 1,
            started: AtomicU64::new(0),
        };
        if CONFIG.checks {
            let (mut random, count) = (Random(CONFIG.seed), dispatch.count().max(1));
            dispatch.first = random.below(count);
            dispatch.stride = random.below(count) + 1;
            while greatest_common_divisor(dispatch.stride, count) != 1 {
                dispatch.stride += 1;
            }
        }
        dispatch
    }

    pub fn run(&self) {
        if CONFIG.stats {
            let one = stats::Counters {
                dispatches: 1,
                ..Default::default()
            };
            stats::record(self.name, one);
        }
        if self.is_rccls {
            return thread::scope(|scope| {
                for _ in 1..self.count() {
                    scope.spawn(|| self.work(|| ()));
                }
                self.work(|| ());
            });
        }
        if CONFIG.counts_cost() {
            return cost::record(&self.measure());
        }
        let start = Instant::now();
        thread::scope(|scope| {
            let mut alone = true;
            self.work(|| {
                let left = self
                    .count()
                    .saturating_sub(self.started.load(Ordering::Relaxed));
                if alone && left > 1 && start.elapsed() > ALONE_FOR {
                    alone = false;
                    for _ in 1..left.min(*CORES as u64) {
                        // If no thread can start, this one does the work.
                        let _ = thread::Builder::new().spawn_scoped(scope, || self.work(|| ()));
                    }
                }
            });
        });
    }

    /// Runs the workgroups in the order that the model of costs hands them out.
    fn measure(&self) -> Record {
        let (target, wave_size) = (self.code.target, self.descriptor.wave_size() as u32);
        let items: u32 = self.packet.workgroup.map(u32::from).iter().product();
        let arguments = self.packet.kernarg;
        let launch = Launch {
            hardware: Hardware::of(target.name),
            chip: target.chip(),
            resources: Resources {
                vector_registers: self.descriptor.vgpr_count(target.family) as u32,
                lds_bytes: self.packet.lds_bytes,
                waves: items.div_ceil(wave_size),
                wave_size,
                cu_mode: self.descriptor.has_cu_mode(),
            },
            workgroups: self.count(),
            arguments: arguments..arguments + self.descriptor.most_argument_bytes(),
        };
        let (counts, sites) = launch.measure(*CORES, |positions, recorder| {
            self.on_a_unit(|unit| {
                unit.group.recorder = Some(recorder);
                for &position in positions {
                    self.run_workgroup(unit, position);
                }
                (unit.group.recorder.take()).unwrap_or_else(|| die("the recorder is gone"))
            })
        });
        let describe = |(site, counts)| (self.code.describe_site(site), counts);
        Record {
            kernel: self.name.into(),
            counts,
            instructions: sites.into_iter().map(describe).collect(),
        }
    }

    fn count(&self) -> u64 {
        self.workgroups
            .iter()
            .fold(1, |count, &size| count.saturating_mul(size))
    }

    fn work(&self, mut between_workgroups: impl FnMut()) {
        self.on_a_unit(|unit| loop {
            let turn = self.started.fetch_add(1, Ordering::Relaxed);
            if turn >= self.count() {
                break;
            }
            let position = u128::from(self.first) + u128::from(turn) * u128::from(self.stride);
            self.run_workgroup(unit, (position % u128::from(self.count())) as u64);
            between_workgroups();
        })
    }

    fn on_a_unit<T>(&self, work: impl FnOnce(&mut ComputeUnit) -> T) -> T {
        let mut unit = lock(&IDLE_UNITS).pop().unwrap_or_default();
        unit.group.counters = stats::Counters::default();
        (unit.group.global).start_dispatch(self.gpu, self.is_rccls);
        let result = work(&mut unit);
        if CONFIG.stats {
            stats::record(self.name, unit.group.counters);
        }
        lock(&IDLE_UNITS).push(unit);
        result
    }

    fn run_workgroup(&self, unit: &mut ComputeUnit, position: u64) {
        let ComputeUnit {
            waves,
            order,
            group,
        } = unit;
        let [width, height, _] = self.workgroups;
        let id = [
            position % width,
            position / width % height,
            position / width / height,
        ]
        .map(|index| index as u32);
        let shape: [u32; 3] = array::from_fn(|axis| {
            let full = u32::from(self.packet.workgroup[axis]);
            full.min(self.packet.grid[axis] - id[axis] * full)
        });
        let count = (shape.iter().product::<u32>() as usize).div_ceil(self.descriptor.wave_size());
        waves.resize_with(count.max(waves.len()), Wave::new);
        let waves = &mut waves[..count];
        for (index, wave) in waves.iter_mut().enumerate() {
            self.descriptor.start(wave, &self.inputs, id, shape, index);
        }
        tell_recorder(group, |recorder| recorder.start_workgroup(count));
        group
            .lds
            .start_workgroup(self.packet.lds_bytes as usize, self.strict, count);
        order.clear();
        order.extend(0..count);
        let mut random = Random(CONFIG.seed << 32 ^ position);
        loop {
            if CONFIG.checks {
                random.shuffle(order);
            }
            for &index in order.iter() {
                if let Err((address, fault)) = self.run_wave(&mut waves[index], group) {
                    self.report(id, index, address, fault.reason());
                }
            }
            let find = |state| waves.iter().position(|wave| wave.state == state);
            if find(State::Running).is_some() {
                if self.is_rccls {
                    thread::yield_now();
                }
                continue;
            }
            let Some(waiting) = find(State::AtBarrier) else {
                return tell_recorder(group, Recorder::end_workgroup);
            };
            if let Some(ended) = find(State::Ended).filter(|_| self.strict) {
                let reason = format!("missed barrier: wave {ended} ended without reaching it");
                self.report(id, waiting, waves[waiting].pc - 4, &reason);
            }
            for wave in waves
                .iter_mut()
                .filter(|wave| wave.state == State::AtBarrier)
            {
                wave.state = State::Running;
            }
            group.lds.pass_barrier();
            tell_recorder(group, Recorder::pass_barrier);
        }
    }

    fn run_wave(&self, wave: &mut Wave, group: &mut Group) -> Result<(), (u64, Fault)> {
        // On gfx9, RCCL takes flat loads of global memory to complete in turn, and the model does not.
        let (mut last_instruction, checks) = (wave.pc, CONFIG.checks && !self.is_rccls);
        let turn = match self.is_rccls {
            true => BLOCKS_PER_SHORT_TURN,
            false => BLOCKS_PER_TURN,
        };
        for _ in 0..turn {
            if wave.state != State::Running {
                break;
            }
            let Some(block) = self.code.block(wave.pc) else {
                let reason = format!("jump to {:#x}, outside the code object", wave.pc);
                return Err((last_instruction, reason.into()));
            };
            let start = std::mem::replace(&mut wave.pc, block.end);
            last_instruction = block.end - 4;
            group.counters.instructions += block.instructions;
            if checks {
                (wave.outstanding.run(&block.waits)).map_err(|(address, conflict)| {
                    let load = self.code.describe(conflict.load);
                    (address, format!("{conflict}\n  load         {load}").into())
                })?;
            }
            let mut done = 0;
            if let Some(recorder) = &mut group.recorder {
                recorder.issue(self.code.site(start), &block.issue);
                for mark in &block.marks {
                    run_steps(block, done..mark.steps, wave, group)?;
                    done = mark.steps;
                    tell_recorder(group, |recorder| {
                        recorder.retire(wave.index.into(), mark.site, mark.effect)
                    });
                }
            }
            run_steps(block, done..block.steps.len(), wave, group)?;
        }
        Ok(())
    }

    fn report(&self, workgroup: [u32; 3], wave: usize, address: u64, reason: &str) -> ! {
        die(format!(
            "{reason}\n  kernel       {} on {}\n  instruction  {}\n  wave         {wave} of workgroup {workgroup:?}, seed {}",
            self.name,
            self.code.target.name,
            self.code.describe(address),
            CONFIG.seed
        ))
    }
}

#[inline(always)]
fn run_steps(
    block: &Block,
    range: Range<usize>,
    wave: &mut Wave,
    group: &mut Group,
) -> Result<(), (u64, Fault)> {
    for (step, index) in block.steps[range.clone()].iter().zip(range) {
        step(wave, group).map_err(|fault| (block.addresses[index], fault))?;
    }
    Ok(())
}

fn tell_recorder(group: &mut Group, tell: impl FnOnce(&mut Recorder)) {
    if let Some(recorder) = &mut group.recorder {
        tell(recorder);
    }
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 {
        a
    } else {
        greatest_common_divisor(b, a % b)
    }
}

/// SplitMix64.
struct Random(u64);

impl Random {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((u128::from(mixed ^ mixed >> 31) * u128::from(limit)) >> 64) as u64
    }

    fn shuffle(&mut self, items: &mut [usize]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last as u64 + 1) as usize);
        }
    }
}
