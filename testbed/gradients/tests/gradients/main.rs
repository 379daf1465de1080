//! Backward passes and optimizers, on ROCm and on the CPU.

mod attention;
mod check;
mod cost;
mod fused;
mod graph;
mod images;
mod ops;
mod optimizers;
