//! What a rank has once it has found the others.

use super::hub::Hub;
use super::link::Link;
use crate::error::{Error, Result};
use std::io;
use std::sync::Arc;

/// One rank's place among the others.
pub struct Seat {
    pub rank: usize,
    pub world_size: usize,
    pub link: Link,
    pub id: Vec<u8>,
    /// For the rank whose process keeps it for other processes.
    pub hub: Option<Arc<Hub>>,
}

impl Seat {
    /// For ranks that are threads of this process.
    pub fn for_threads(world_size: usize, id: &[u8]) -> Result<Vec<Self>> {
        let seats = || {
            let pairs = (0..world_size).map(|_| Link::pair());
            let (ours, hubs): (Vec<_>, _) = pairs.collect::<io::Result<_>>()?;
            Hub::start(hubs)?;
            let seats = ours.into_iter().enumerate().map(|(rank, link)| Self {
                rank,
                world_size,
                link,
                id: id.into(),
                hub: None,
            });
            Ok(seats.collect())
        };
        seats().map_err(|error: io::Error| Error::rendezvous(error.to_string()))
    }
}
