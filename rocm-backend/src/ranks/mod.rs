//! How the ranks of a communicator find each other, and agree on what became of each collective.
//! Nothing here needs a GPU, and no tensor's data passes through it.
//!
//! RCCL does not check that ranks call alike, and cannot tell a failed input from numbers. So each
//! rank has a link to a *hub*, and reports what it has called and what it has finished. The hub's
//! *ledger* rules on each collective, and a result is handed out only once it has passed.

mod hub;
mod launcher_store;
mod ledger;
mod link;
mod meeting;
mod message;
mod rendezvous;
mod seat;

pub use hub::Hub;
pub use link::Link;
pub use meeting::meet;
pub use message::{Call, Input, Lane, Report, Ruling, Turn};
pub use rendezvous::{check_world_size, Rendezvous};
pub use seat::Seat;
