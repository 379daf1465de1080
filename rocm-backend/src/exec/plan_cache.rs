//! The plans that have been compiled, up to a bound.

use super::generated::GeneratedKernel;
use crate::arch::Target;
use crate::fusion::{BoundPlan, Key, Plan, Stretch};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Of all plans together. An op takes 2 to 3 KiB, as symbols and as numbers.
const MAX_OPS: usize = 1 << 14;
/// What a plan costs beside its ops, counted as ops.
const PLAN_OVERHEAD: usize = 8;
/// Each plan of a key may be tried before the right one is found.
const MAX_PLANS_PER_KEY: usize = 32;

/// A plan, bound to the stretch that it last served. A model's layers repeat one stretch, so it is
/// bound once for each token.
pub struct Cached {
    pub plan: Plan,
    pub bound: BoundPlan,
    /// For each shortcut, once it has been reached.
    pub kernels: Vec<Vec<Arc<GeneratedKernel>>>,
    key: Key,
    stretch: Stretch,
    target: Arc<Target>,
    last_use: u64,
}

#[derive(Default)]
pub struct PlanCache {
    /// By the hash of their key, and then the most recently used first.
    plans: FxHashMap<u64, Vec<Cached>>,
    ops: usize,
    clock: u64,
}

impl Cached {
    fn cost(&self) -> usize {
        self.key.op_count() + PLAN_OVERHEAD
    }

    fn rebind(&mut self, stretch: &Stretch, numbers: &[usize]) -> bool {
        if !self.plan.bind(&mut self.bound, numbers, &self.target) {
            return false;
        }
        self.stretch.clone_from(stretch);
        #[cfg(any(test, all(feature = "rocm", debug_assertions)))]
        self.assert_fresh(numbers);
        true
    }

    /// The tests hold every hit to what compiling afresh gives.
    #[cfg(any(test, all(feature = "rocm", debug_assertions)))]
    fn assert_fresh(&mut self, numbers: &[usize]) {
        for op in self
            .bound
            .steps
            .iter_mut()
            .flat_map(|bound| &mut bound.step.ops)
        {
            for view in op.inputs.iter_mut().chain([&mut op.output]) {
                (view.buffer.address, view.buffer.gain) = (Default::default(), 1.);
            }
        }
        let fresh = Plan::compile(&self.key, numbers, &self.target);
        let steps = Vec::from_iter(self.bound.steps.iter().map(|bound| bound.step.clone()));
        assert_eq!(fresh.steps_for(numbers, &self.target), Some(steps));
        assert!(fresh.sources().eq(self.plan.sources()));
        assert_eq!(fresh.lifetimes, self.plan.lifetimes);
    }
}

impl PlanCache {
    pub fn len(&self) -> usize {
        self.plans.values().map(Vec::len).sum()
    }

    /// The plan for the stretch, bound to it, and whether it had to be compiled.
    pub fn get(&mut self, stretch: &Stretch, target: &Arc<Target>) -> (&mut Cached, bool) {
        if self.ops > MAX_OPS {
            self.evict();
        }
        let plans = self.plans.entry(stretch.key_hash()).or_default();
        let is_repeat = |cached: &Cached| {
            Arc::ptr_eq(&cached.target, target) && stretch.is_repeat_of(&cached.stretch)
        };
        let (at, was_compiled) = match plans.iter().position(is_repeat) {
            Some(at) => (at, false),
            None => bind_or_compile(plans, &mut self.ops, stretch, target),
        };
        if at > 0 {
            plans[..=at].rotate_right(1);
        }
        self.clock += 1;
        plans[0].last_use = self.clock;
        (&mut plans[0], was_compiled)
    }

    /// Drops the quarter of the plans that were used longest ago.
    #[cold]
    fn evict(&mut self) {
        let mut uses = Vec::from_iter(self.plans.values().flatten().map(|cached| cached.last_use));
        uses.sort_unstable();
        let cutoff = uses.get(uses.len() / 4).copied().unwrap_or_default();
        self.plans.retain(|_, plans| {
            plans.retain(|cached| cached.last_use > cutoff);
            plans.shrink_to_fit();
            !plans.is_empty()
        });
        self.ops = self.plans.values().flatten().map(Cached::cost).sum();
    }
}

/// The plan's place among `plans`, and whether it is new. `ops` is the cache's total.
#[inline(never)]
fn bind_or_compile(
    plans: &mut Vec<Cached>,
    ops: &mut usize,
    stretch: &Stretch,
    target: &Arc<Target>,
) -> (usize, bool) {
    let (key, numbers) = stretch.to_key();
    let serves = |cached: &mut Cached| {
        Arc::ptr_eq(&cached.target, target) && cached.key == key && cached.rebind(stretch, &numbers)
    };
    if let Some(at) = plans.iter_mut().position(serves) {
        return (at, false);
    }
    if plans.len() == MAX_PLANS_PER_KEY {
        *ops -= plans.pop().map_or(0, |oldest| oldest.cost());
    }
    let (plan, mut bound) = (Plan::compile(&key, &numbers, target), BoundPlan::default());
    let is_bound = plan.bind(&mut bound, &numbers, target);
    assert!(
        is_bound,
        "a plan's guards are the answers for its own numbers"
    );
    let cached = Cached {
        kernels: vec![Vec::new(); plan.shortcuts.len()],
        plan,
        bound,
        key,
        stretch: stretch.clone(),
        target: target.clone(),
        last_use: 0,
    };
    *ops += cached.cost();
    plans.push(cached);
    (plans.len() - 1, true)
}

#[cfg(test)]
mod tests;
