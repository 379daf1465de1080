//! One rank's part in a communicator: its RCCL handle, and the collectives that it has in flight.
//!
//! Three threads serve it, so that no caller waits. The *listener* takes the hub's rulings. The
//! *follower* waits for the GPU to pass each collective. The *keeper* writes the reports, watches the
//! clock and ends RCCL's communicator. It never waits in HIP, where a stuck stream could hold it.

mod flights;
mod life;
mod member;
mod threads;

pub use flights::Ticket;
pub use life::{leave, start};
pub use member::Member;
