//! The threads that keep the ledger: one for each rank's link.

use super::ledger::Ledger;
use super::link::Link;
use parking_lot::{Condvar, Mutex};
use std::io;
use std::sync::Arc;
use std::time::Duration;

pub struct Hub {
    /// By rank.
    links: Vec<Link>,
    ledger: Mutex<Ledger>,
    has_ruled: Condvar,
}

impl Hub {
    /// It lasts until every rank has closed its link.
    pub fn start(links: Vec<Link>) -> io::Result<Arc<Self>> {
        let hub = Arc::new(Self {
            ledger: Mutex::new(Ledger::new(links.len())),
            links,
            has_ruled: Condvar::new(),
        });
        for rank in 0..hub.links.len() {
            let (thread, own) = (std::thread::Builder::new(), hub.clone());
            if let Err(error) = thread
                .name("rocm-hub".into())
                .spawn(move || own.serve(rank))
            {
                hub.links.iter().for_each(Link::close);
                return Err(error);
            }
        }
        Ok(hub)
    }

    fn serve(&self, rank: usize) {
        let link = &self.links[rank];
        loop {
            let mut reports = vec![link.receive()];
            while link.has_more() {
                reports.push(link.receive());
            }
            let is_over = reports.iter().any(Result::is_err);
            let ledger = &mut *self.ledger.lock();
            for report in reports {
                match report {
                    Ok(report) => ledger.hear(rank, report),
                    Err(error) => ledger.lose(rank, &error.to_string()),
                }
            }
            self.deliver(ledger);
            if is_over {
                return;
            }
        }
    }

    /// Rank 0 hears last, since its process, and the hub with it, may end as soon as it has.
    fn deliver(&self, ledger: &mut Ledger) {
        for (link, rulings) in self.links.iter().zip(&mut ledger.rulings).rev() {
            if link.send(rulings).is_err() {
                // Its own thread then finds the rank lost.
                link.close();
            }
            rulings.clear();
        }
        self.has_ruled.notify_all();
    }

    /// For rank 0 as it leaves: the others may still have transfers to make among themselves.
    pub fn linger(&self, patience: Duration) {
        let is_needed = |ledger: &mut Ledger| ledger.is_needed();
        (self.has_ruled).wait_while_for(&mut self.ledger.lock(), is_needed, patience);
    }
}
