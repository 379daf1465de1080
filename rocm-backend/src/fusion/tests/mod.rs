//! The tape and the compiler, with no GPU: programs are recorded as Candle would record them, and
//! an interpreter runs both their ops and the plans that they become.

mod cuts;
mod interpreter;
mod programs;
pub mod session;
