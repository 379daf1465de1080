//! AQL queues. Each has a thread that runs its packets one after another.

use super::agent::Agent;
use super::loader::code_with_kernel;
use super::signal::{Condition, Signal};
use super::{answer, now, Status, OUT_OF_RESOURCES, SUCCESS};

use crate::dispatch::{Dispatch, DispatchPacket};
use crate::machine::{LDS_APERTURE, SCRATCH_APERTURE};
use crate::{allocations, die, failure};
use std::ffi::c_void;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64};
use std::time::Duration;

const PACKET_BYTES: u64 = 64;
const VENDOR_PACKET: u8 = 0;
const INVALID_PACKET: u8 = 1;
const DISPATCH_PACKET: u8 = 2;
const BARRIER_AND_PACKET: u8 = 3;
const BARRIER_VALUE_FORMAT: u8 = 2;

/// Starts as an `amd_queue_t`, which HIP and kernels read directly.
#[repr(C, align(64))]
struct Queue {
    kind: u32,
    features: u32,
    ring: u64,
    doorbell: &'static Signal,
    packets: u64,
    id: u64,
    _reserved: [u64; 2],
    write_index: AtomicU64,
    apertures_high: [u32; 2],
    _hardware: [u64; 7],
    read_index: AtomicU64,
    _more_hardware: [u64; 15],
    agent: Agent,
    destroyed: AtomicBool,
}

#[repr(C)]
struct BarrierAnd {
    _header: u64,
    dependencies: [Option<&'static Signal>; 5],
}

#[repr(C)]
struct BarrierValue {
    _header: u16,
    format: u8,
    signal: Option<&'static Signal>,
    reference: i64,
    mask: i64,
    condition: Condition,
}

impl Queue {
    fn packet(&self, index: u64) -> u64 {
        self.ring + index % self.packets * PACKET_BYTES
    }

    fn header(&self, index: u64) -> &AtomicU16 {
        // SAFETY: the ring lives as long as the queue.
        unsafe { &*(self.packet(index) as *const AtomicU16) }
    }

    fn serve(&self) {
        for index in 0.. {
            let kind = || self.header(index).load(Acquire) as u8;
            self.doorbell
                .wait(|_| kind() != INVALID_PACKET || self.destroyed.load(SeqCst));
            if kind() == INVALID_PACKET {
                return;
            }
            let (packet, start) = (self.packet(index), now());
            // SAFETY: HIP wrote a packet of this kind, and all kinds end in a completion signal.
            let completion = unsafe {
                self.run(kind(), packet, index);
                *((packet + PACKET_BYTES - 8) as *const Option<&Signal>)
            };
            self.header(index).store(INVALID_PACKET.into(), Release);
            self.read_index.store(index + 1, Release);
            if let Some(signal) = completion {
                signal.complete(start);
            }
        }
    }

    unsafe fn run(&self, kind: u8, packet: u64, index: u64) {
        match kind {
            DISPATCH_PACKET => self.dispatch(&*(packet as *const DispatchPacket), index),
            BARRIER_AND_PACKET => {
                for signal in (*(packet as *const BarrierAnd))
                    .dependencies
                    .iter()
                    .flatten()
                {
                    signal.wait(|value| value == 0);
                }
            }
            VENDOR_PACKET if (*(packet as *const BarrierValue)).format == BARRIER_VALUE_FORMAT => {
                let barrier = &*(packet as *const BarrierValue);
                if let Some(signal) = barrier.signal {
                    signal.wait(|value| {
                        barrier
                            .condition
                            .holds(value & barrier.mask, barrier.reference)
                    });
                }
            }
            _ => die(format!("unknown AQL packet type {kind}")),
        }
    }

    fn dispatch(&self, packet: &DispatchPacket, index: u64) {
        if failure::fails_this_dispatch() || crate::config::CONFIG.dry_run {
            return;
        }
        let Some(code) = code_with_kernel(packet.kernel) else {
            die(format!(
                "a dispatch names {:#x}, which is no loaded kernel",
                packet.kernel
            ));
        };
        let gpu = self.agent.gpu().unwrap_or(0);
        Dispatch::new(&code, packet, gpu, self as *const Queue as u64, index).run();
    }
}

#[no_mangle]
unsafe extern "C" fn hsa_queue_create(
    agent: Agent,
    packets: u32,
    kind: u32,
    _on_error: usize,
    _error_data: usize,
    _scratch_bytes: u32,
    _lds_bytes: u32,
    out: *mut c_void,
) -> Status {
    const DISPATCHES_KERNELS: u32 = 1;
    const QUEUE_BYTES: u64 = size_of::<Queue>() as u64;

    let packets = u64::from(packets);
    let Some(start) = allocations::allocate(QUEUE_BYTES + packets * PACKET_BYTES, None) else {
        return OUT_OF_RESOURCES;
    };
    (start as *mut Queue).write(Queue {
        kind,
        features: DISPATCHES_KERNELS,
        ring: start + QUEUE_BYTES,
        doorbell: Signal::new(-1),
        packets,
        id: crate::stats::QUEUES.fetch_add(1, Relaxed),
        _reserved: [0; 2],
        write_index: AtomicU64::new(0),
        apertures_high: [LDS_APERTURE, SCRATCH_APERTURE].map(|base| (base >> 32) as u32),
        _hardware: [0; 7],
        read_index: AtomicU64::new(0),
        _more_hardware: [0; 15],
        agent,

        destroyed: AtomicBool::new(false),
    });
    let queue = &*(start as *const Queue);
    for index in 0..packets {
        queue.header(index).store(INVALID_PACKET.into(), Relaxed);
    }
    crate::spawn("sim-queue", move || {
        queue.serve();
        allocations::free(start);
    });
    answer(out, queue)
}

#[no_mangle]
unsafe extern "C" fn hsa_queue_destroy(queue: *const Queue) -> Status {
    // The queue's thread may free it as soon as the flag is set.
    let doorbell = (*queue).doorbell;
    (*queue).destroyed.store(true, SeqCst);
    doorbell.notify();
    SUCCESS
}

#[no_mangle]
extern "C" fn hsa_queue_add_write_index_screlease(queue: &Queue, count: u64) -> u64 {
    queue.write_index.fetch_add(count, SeqCst)
}

#[no_mangle]
extern "C" fn hsa_queue_load_write_index_relaxed(queue: &Queue) -> u64 {
    queue.write_index.load(SeqCst)
}

#[no_mangle]
extern "C" fn hsa_queue_load_read_index_relaxed(queue: &Queue) -> u64 {
    queue.read_index.load(SeqCst)
}

#[no_mangle]
extern "C" fn hsa_queue_load_read_index_scacquire(queue: &Queue) -> u64 {
    // HIP spins on this call while the ring is full.
    if queue
        .write_index
        .load(SeqCst)
        .saturating_sub(queue.read_index.load(SeqCst))
        + 2
        >= queue.packets
    {
        std::thread::sleep(Duration::from_millis(1));
    }
    queue.read_index.load(SeqCst)
}
