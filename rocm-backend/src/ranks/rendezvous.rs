//! Where the processes of a communicator meet, as the caller or a launcher says.

use crate::error::{Error, Result};
use crate::settings::{self, launcher_variable};
use std::time::Duration;

const MAX_RANKS: usize = 1024;

/// Where the processes of a communicator meet, and which of them this is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rendezvous {
    pub rank: usize,
    pub world_size: usize,
    /// A name or an address of rank 0's machine. Rank 0 listens there, and nowhere else.
    pub host: String,
    pub port: u16,
    /// How long to wait for the other ranks, now and in each collective.
    pub timeout: Duration,
    /// The rank, the world size and the port as `torchrun` gave them, if it has its store there.
    launched_as: Option<(usize, usize, u16)>,
}

pub fn check_world_size(size: usize) -> Result<()> {
    match size {
        1..=MAX_RANKS => Ok(()),
        _ => Err(Error::rendezvous(format!(
            "there must be from 1 to {MAX_RANKS} ranks, and not {size}"
        ))),
    }
}

impl Rendezvous {
    /// The timeout is that of `CANDLE_ROCM_RCCL_TIMEOUT`.
    pub fn new(rank: usize, world_size: usize, host: &str, port: u16) -> Result<Self> {
        Ok(Self {
            rank,
            world_size,
            host: host.into(),
            port,
            timeout: settings::rccl_timeout()?,
            launched_as: None,
        })
    }

    /// From `RANK`, `WORLD_SIZE`, `MASTER_ADDR` and `MASTER_PORT`, as `torchrun` sets them.
    pub fn from_env() -> Result<Self> {
        let host: String = launcher_variable("MASTER_ADDR", "a host's name or address")?;
        let mut rendezvous = Self::new(
            launcher_variable("RANK", "a number")?,
            launcher_variable("WORLD_SIZE", "a number")?,
            &host,
            launcher_variable("MASTER_PORT", "a port")?,
        )?;
        if std::env::var("TORCHELASTIC_USE_AGENT_STORE").is_ok_and(|it| it == "True") {
            rendezvous.launched_as = Some(rendezvous.place());
        }
        Ok(rendezvous)
    }

    fn place(&self) -> (usize, usize, u16) {
        (self.rank, self.world_size, self.port)
    }

    /// Not if the caller has changed it, as for a group of some of the ranks.
    pub(super) fn is_at_launchers_store(&self) -> bool {
        self.launched_as == Some(self.place())
    }

    pub(crate) fn check(&self) -> Result<()> {
        check_world_size(self.world_size)?;
        let (rank, size) = (self.rank, self.world_size);
        match self.port {
            _ if rank >= size => Err(format!("rank {rank} is not below the world size, {size}")),
            0 => Err("the port must not be 0".into()),
            _ => Ok(()),
        }
        .map_err(Error::rendezvous)
    }
}
