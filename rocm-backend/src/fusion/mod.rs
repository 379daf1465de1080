//! Fusion: ops wait in a window, where rules rewrite them, and leave it alone or in groups that
//! share a launch. See docs/fusion.md.

mod groups;
mod regions;
mod rules;
mod start;
mod threads;
mod window;

pub use threads::Windows;
pub use window::Pending;
use window::Window;
