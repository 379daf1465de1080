//! What an optimizer's step does to its variables.
//!
//! A variable in a half type has moments in f32, and an f16 *remainder* for each element: what
//! rounding took off it, as a fraction of half a step of its type. Without that, an update of less
//! than half a step would be lost every time. Whatever the variable is set to meanwhile, a remainder
//! moves it by no more than a rounding does.

use crate::precision::{widen, working_dtype};
use candle::{DType, Result, Tensor, Var};

#[derive(Clone, Copy)]
pub(crate) struct Adam {
    /// What weight decay leaves of a value.
    pub decay: f64,
    pub epsilon: f64,
    pub betas: [f64; 2],
    /// Counted from 1.
    pub step: usize,
}

impl Adam {
    fn corrections(self) -> [f64; 2] {
        (self.betas).map(|beta| 1. / (1. - beta.powf(self.step as f64)))
    }
}

pub(crate) struct Update<'a> {
    pub var: &'a Var,
    pub grad: &'a Tensor,
    /// For Adam.
    pub moments: Option<[&'a Var; 2]>,
    pub remainders: Option<&'a Var>,
}

/// `None` unless the variable is in a half type.
pub(crate) fn new_remainders(var: &Var) -> Result<Option<Var>> {
    let is_half = working_dtype(var.dtype()) != var.dtype();
    (is_half.then(|| Var::zeros(var.shape(), DType::F16, var.device()))).transpose()
}

/// With no `adam`, plain gradient descent.
pub(crate) fn apply(rate: f64, adam: Option<Adam>, updates: Vec<Update>) -> Result<()> {
    for Update { var, grad, .. } in &updates {
        if grad.shape() != var.shape() || grad.device().location() != var.device().location() {
            let [grad, var] = [grad, var.as_tensor()].map(|x| (x.shape(), x.device().location()));
            candle::bail!("optimizer: a gradient {grad:?} does not fit its variable {var:?}")
        }
    }
    #[cfg(feature = "rocm")]
    let updates = on_rocm(rate, adam, updates)?;
    (updates.iter()).try_for_each(|update| update.by_ops(rate, adam))
}

/// It returns those that ROCm's kernel does not take.
#[cfg(feature = "rocm")]
fn on_rocm(rate: f64, adam: Option<Adam>, mut updates: Vec<Update>) -> Result<Vec<Update>> {
    use candle::rocm_backend::optimizer::{optimize, suits, OptimizerStep, Variable};
    let (name, step) = adam.map_or(("sgd", OptimizerStep::Sgd { rate }), |adam| {
        let step = OptimizerStep::AdamW {
            rate,
            decay: adam.decay,
            epsilon: adam.epsilon,
            betas: adam.betas,
            corrections: adam.corrections(),
        };
        ("adamw", step)
    });
    let is_taken = |update: &Update| suits(update.var) && update.grad.dtype() == update.var.dtype();
    while let Some(first) = updates.iter().find(|update| is_taken(update)) {
        let gpu = first.var.device().location();
        let own = updates.extract_if(.., |update| {
            is_taken(update) && update.var.device().location() == gpu
        });
        let mut variables = Vec::from_iter(own.map(|update| Variable {
            values: update.var,
            gradients: update.grad,
            moments: update.moments.map(|moments| moments.map(Var::as_tensor)),
            remainders: update.remainders.map(Var::as_tensor),
        }));
        // A launch takes one type.
        variables.sort_by_key(|variable| variable.values.dtype().as_str());
        optimize(name, step, &variables)?;
    }
    Ok(updates)
}

impl Update<'_> {
    fn by_ops(&self, rate: f64, adam: Option<Adam>) -> Result<()> {
        let mut value = widen(&self.var.as_detached_tensor())?;
        let mut direction = self.grad.detach().to_dtype(value.dtype())?;
        if let Some(remainders) = self.remainders {
            let left = widen(&remainders.as_detached_tensor())?;
            value = (&value + left.mul(&self.remainder_unit(&value)?)?)?;
        }
        if let Some((adam, moments)) = adam.zip(self.moments) {
            let terms = [direction.clone(), direction.sqr()?];
            let [first, second] = std::array::from_fn(|at| {
                let (old, beta) = (moments[at].as_detached_tensor(), adam.betas[at]);
                let new = ((old * beta)? + (&terms[at] * (1. - beta))?)?;
                set(moments[at], &new)?;
                new * adam.corrections()[at]
            });
            direction = (first? / (second?.sqrt()? + adam.epsilon)?)?;
            value = (value * adam.decay)?;
        }
        let next = (value - (direction * rate)?)?;
        let rounded = next.to_dtype(self.var.dtype())?;
        if let Some(remainders) = self.remainders {
            let kept = widen(&rounded)?;
            let left = (next - &kept)?.div(&self.remainder_unit(&kept)?)?;
            let left = left
                .abs()?
                .lt(2f32)?
                .where_cond(&left, &left.zeros_like()?)?;
            set(remainders, &left.to_dtype(DType::F16)?)?;
        }
        set(self.var, &rounded)
    }

    /// The same as in ROCm's kernel, so that a saved state serves on any device.
    fn remainder_unit(&self, value: &Tensor) -> Result<Tensor> {
        let (least, half_step) = match self.var.dtype() {
            DType::F16 => (2f32.powi(-14), -11),
            _ => (0., -8),
        };
        value.abs()?.clamp(least, 2f32.powi(127))? * 2f64.powi(half_step)
    }
}

/// An op on an empty tensor gives that very tensor, which `Var::set` would refuse.
pub(crate) fn set(var: &Var, values: &Tensor) -> Result<()> {
    match var.elem_count() {
        0 => Ok(()),
        _ => var.set(values),
    }
}
