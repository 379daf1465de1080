//! Finds later ops that can share a launch with the window's first.

mod independent;
mod products;

use super::Window;
use crate::launch::{Input, Launcher, ProductOutput, SmallChains, Together};
use crate::Result;
use smallvec::SmallVec;

/// How many ops ahead independent work is looked for.
const REACH: usize = 12;

type Members = SmallVec<[usize; 8]>;

pub struct Group<'a> {
    pub members: Members,
    work: Work<'a>,
}

#[allow(
    clippy::large_enum_variant,
    reason = "a launch makes no heap allocation"
)]
enum Work<'a> {
    Products(Input<'a>, SmallVec<[ProductOutput<'a>; 3]>),
    SmallChains(SmallChains<'a>),
    Together(Together<'a>),
}

pub fn find(window: &Window) -> Option<Group<'_>> {
    let group = products::find(window).or_else(|| independent::find(window));
    group.filter(|group| group.members.len() > 1)
}

impl Group<'_> {
    pub fn launch(&self, launcher: &mut Launcher) -> Result<()> {
        match &self.work {
            Work::Products(input, outputs) => launcher.multiply_stored(*input, outputs),
            Work::SmallChains(ops) => launcher.run_small_chains(ops),
            Work::Together(ops) => launcher.run_together(ops),
        }
    }
}
