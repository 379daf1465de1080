//! Random attention problems, and their answers in f64.

pub mod draw;
pub mod reference;
