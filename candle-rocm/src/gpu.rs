//! The devices that a command's options name.

use anyhow::{anyhow, Context};
use candle_core::rocm_backend::Communicator;
use candle_core::{Device, Result};
use rocm_backend::probe;
use std::{env, thread};

pub fn open(ordinal: Option<usize>) -> Result<Device> {
    ordinal.map_or_else(Device::best_rocm, Device::new_rocm)
}

pub fn best_unless(wants_cpu: bool) -> anyhow::Result<Device> {
    match wants_cpu {
        true => Ok(Device::Cpu),
        false => Device::best_rocm().context("cannot open a GPU (--cpu runs without one)"),
    }
}

pub fn name(device: &Device) -> String {
    match device {
        Device::Rocm(gpu) => format!("Device::Rocm: {} ({})", gpu.name(), gpu.arch()),
        _ => "the CPU".to_owned(),
    }
}

/// Whether `torchrun`, or a launcher like it, has started this process among others.
pub fn is_launched() -> bool {
    env::var("WORLD_SIZE").is_ok_and(|size| !matches!(size.trim(), "" | "1"))
}

/// RCCL listens on the machine's network even for ranks of one process. Call this before any thread
/// starts.
pub fn keep_rccl_on_loopback() {
    const INTERFACE: &str = "NCCL_SOCKET_IFNAME";
    if !is_launched() && env::var_os(INTERFACE).is_none() {
        env::set_var(INTERFACE, "=lo");
    }
}

/// A rank on each of these GPUs.
pub fn connect(ordinals: &[usize]) -> Result<Vec<Communicator>> {
    let devices = ordinals.iter().map(|&ordinal| Device::new_rocm(ordinal));
    Communicator::for_devices(&devices.collect::<Result<Vec<_>>>()?)
}

/// Runs `work` on a thread for each rank, and waits for all. The error is the first rank's to have one.
pub fn on_each<R: Send, T: Send>(
    ranks: impl IntoIterator<Item = R>,
    work: impl Fn(R) -> anyhow::Result<T> + Sync,
) -> anyhow::Result<Vec<T>> {
    let outcomes = thread::scope(|scope| {
        let threads = Vec::from_iter(ranks.into_iter().map(|rank| scope.spawn(|| work(rank))));
        Vec::from_iter(threads.into_iter().map(|thread| thread.join()))
    });
    let panicked = |_| Err(anyhow!("a rank panicked"));
    (outcomes.into_iter().map(|it| it.unwrap_or_else(panicked))).collect()
}

/// The ordinals of the GPUs that would work together with this one, itself among them. An integrated
/// GPU would only slow the others.
pub fn team_of(ordinal: Option<usize>) -> Vec<usize> {
    let gpus = probe::gpus().unwrap_or_default();
    let own = ordinal.or_else(|| probe::best_ordinal().ok());
    let kind = own.and_then(|own| gpus.get(own)).map(|gpu| gpu.integrated);
    Vec::from_iter((0..gpus.len()).filter(|&other| Some(gpus[other].integrated) == kind))
}

/// Whether these are several GPUs, and RCCL serves them all.
pub fn can_connect(team: &[usize]) -> bool {
    let gpus = probe::gpus().unwrap_or_default();
    let serves =
        |&ordinal: &usize| (gpus.get(ordinal)).is_some_and(|it| probe::check_rccl(it).is_ok());
    team.len() > 1 && team.iter().all(serves)
}
