//! Ops that do not depend on each other: ropes and copies, or elementwise ops on small tensors.

use super::{Group, Members, Window, Work, REACH};
use crate::launch::{SmallChains, Together};
use crate::Op;

pub fn find(window: &Window) -> Option<Group<'_>> {
    let mut together = Together::default();
    if let Some(members) = gather(window, |op, is_ready| together.admit(op, is_ready)) {
        let work = Work::Together(together);
        return Some(Group { members, work });
    }
    let mut chains = SmallChains::default();
    let members = gather(window, |op, is_ready| chains.admit(op, is_ready))?;
    let work = Work::SmallChains(chains);
    Some(Group { members, work })
}

/// The first op and the later ones that `admit` takes, or `None` if it refuses the first.
fn gather<'a>(
    window: &'a Window,
    mut admit: impl FnMut(&'a Op, &dyn Fn() -> bool) -> bool,
) -> Option<Members> {
    admit(window.op(0)?, &|| true).then_some(())?;
    let later = window.after(0).take(REACH);
    let joined = later.filter(|&(at, op)| admit(op, &|| window.is_ready(at, &[])));
    Some([0].into_iter().chain(joined.map(|(at, _)| at)).collect())
}
