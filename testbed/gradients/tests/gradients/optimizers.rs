//! AdamW and SGD, against their definitions in f64.

use crate::check::{near, rounding, uniform, values};
use anyhow::{ensure, Context, Result};
use candle::backprop::GradStore;
use candle::{DType, Device, Tensor, Var};
use candle_nn::{AdamW, Optimizer, ParamsAdamW, SGD};
use test_support::{for_all, gpu, own_gpu, pairs, FLOATS};

const PARAMS: ParamsAdamW = ParamsAdamW {
    lr: 0.05,
    beta1: 0.8,
    beta2: 0.9,
    eps: 0.01,
    weight_decay: 0.5,
};

fn store<'a>(all: impl IntoIterator<Item = (&'a Var, &'a Tensor)>) -> Result<GradStore> {
    let mut store = GradStore::default();
    for (var, grad) in all {
        store.insert(var, grad.to_dtype(var.dtype())?.to_device(var.device())?);
    }
    Ok(store)
}

fn adamw_by_definition(start: f64, grads: impl Iterator<Item = f64>) -> f64 {
    let (mut value, mut first, mut second) = (start, 0., 0.);
    for (grad, step) in grads.zip(1..) {
        first = PARAMS.beta1 * first + (1. - PARAMS.beta1) * grad;
        second = PARAMS.beta2 * second + (1. - PARAMS.beta2) * grad * grad;
        let root = (second / (1. - PARAMS.beta2.powi(step))).sqrt();
        let direction = first / (1. - PARAMS.beta1.powi(step)) / (root + PARAMS.eps);
        value -= PARAMS.lr * (direction + PARAMS.weight_decay * value);
    }
    value
}

#[test]
fn many_variables_of_any_size_and_type_follow_the_definitions() {
    const STEPS: usize = 3;
    for_all(
        &pairs(&[true, false], &[true, false]),
        1,
        |case, (is_adam, on_gpu)| {
            let device = if on_gpu { gpu() } else { &Device::Cpu };
            let (mut vars, mut grads, mut wants) = (Vec::new(), Vec::new(), Vec::new());
            for at in 0..70 {
                let dtype = if at < 40 {
                    DType::BF16
                } else {
                    case.pick(&FLOATS)
                };
                let count = if at % 20 == 7 { 0 } else { case.size(1100) };
                let drawn = uniform(case, &[1 + STEPS, count], [-2., 2.])?.to_dtype(dtype)?;
                let all = values(&drawn)?;
                let want = (0..count).map(|element| {
                    let grads = (1..=STEPS).map(|step| all[step * count + element]);
                    match is_adam {
                        true => adamw_by_definition(all[element], grads),
                        false => all[element] - PARAMS.lr * grads.sum::<f64>(),
                    }
                });
                wants.push(Tensor::from_iter(want, &Device::Cpu)?);
                let drawn = drawn.to_device(device)?;
                vars.push(Var::from_tensor(&drawn.get(0)?)?);
                grads.push(drawn);
            }
            let (mut adamw, mut sgd) = (
                AdamW::new(vars.clone(), PARAMS)?,
                SGD::new(vars.clone(), PARAMS.lr)?,
            );
            for step in 1..=STEPS {
                let own = grads
                    .iter()
                    .map(|all| all.get(step))
                    .collect::<candle::Result<Vec<_>>>()?;
                let own = store(vars.iter().zip(&own))?;
                if is_adam {
                    adamw.step(&own)
                } else {
                    sgd.step(&own)
                }?;
            }
            (vars.iter().zip(&wants)).try_for_each(|(var, want)| near(var, want, 1.01, 1.))
        },
    );
}

#[test]
fn adamw_takes_gradients_whose_squares_f16_cannot_hold() -> Result<()> {
    for device in [gpu(), &Device::Cpu] {
        let var = Var::ones(3, DType::F16, device)?;
        let grad = Tensor::new(&[0., 0.001, 1000.], device)?;
        AdamW::new_lr(vec![var.clone()], 0.001)?.step(&store([(&var, &grad)])?)?;
        near(&var, &Tensor::new(&[1., 0.999, 0.999], device)?, 0.5, 1.)?;
    }
    Ok(())
}

#[test]
fn updates_of_less_than_half_a_step_add_up() -> Result<()> {
    for (device, dtype) in pairs(&[gpu(), &Device::Cpu], &[DType::F16, DType::BF16]) {
        let (rate, [a, b]) = (
            rounding(dtype) / 8.,
            [0; 2].map(|_| Var::ones(2, dtype, device)),
        );
        let (a, b, grad) = (a?, b?, Tensor::new(&[1., -1.], device)?);
        let params = ParamsAdamW {
            lr: rate,
            weight_decay: 0.,
            ..ParamsAdamW::default()
        };
        let (mut adamw, mut sgd) = (
            AdamW::new(vec![a.clone()], params)?,
            SGD::new(vec![b.clone()], rate)?,
        );
        let grads = store([(&a, &grad), (&b, &grad)])?;
        for _ in 0..32 {
            adamw.step(&grads)?;
            sgd.step(&grads)?;
        }
        for var in [&a, &b] {
            assert_eq!(values(var)?, [1. - 32. * rate, 1. + 32. * rate]);
        }
        // A value that the user sets has nothing left over from the old one.
        sgd.step(&grads)?;
        b.set(&Tensor::new(&[0., 0.001], device)?.to_dtype(dtype)?)?;
        let before = values(&b)?;
        sgd.set_learning_rate(0.);
        sgd.step(&grads)?;
        assert_eq!(values(&b)?, before);
    }
    Ok(())
}

#[test]
fn a_variable_that_is_listed_twice_takes_both_steps() -> Result<()> {
    let var = Var::zeros(5000, DType::F32, gpu())?;
    let grads = store([(&var, &var.ones_like()?)])?;
    SGD::new(vec![var.clone(), var.clone()], 1.)?.step(&grads)?;
    assert_eq!(values(&var)?, [-2.; 5000]);
    Ok(())
}

#[test]
fn a_step_with_a_bad_label_fails_and_changes_nothing() -> Result<()> {
    let device = own_gpu();
    let logits = Var::zeros((2, 3), DType::F32, &device)?;
    let mut adamw = AdamW::new_lr(vec![logits.clone()], 0.5)?;
    let loss =
        |last: u32| candle_nn::loss::cross_entropy(&logits, &Tensor::new(&[0, last], &device)?);
    let error = adamw
        .backward_step(&loss(3)?)
        .err()
        .context("it took a step")?;
    ensure!(error.to_string().contains("cross-entropy"), "{error}");
    assert_eq!(values(&logits)?, [0.; 6]);
    adamw.backward_step(&loss(2)?)?;
    let first_step = Tensor::new(&[[0.5, -0.5, -0.5], [-0.5, -0.5, 0.5]], &Device::Cpu)?;
    near(&logits, &first_step, 1., 1.)
}

#[test]
fn a_restored_state_goes_on_as_the_first_would_have() -> Result<()> {
    for device in [gpu(), &Device::Cpu] {
        let vars = || {
            Ok::<_, candle::Error>(vec![
                Var::ones(3, DType::BF16, device)?,
                Var::ones(2, DType::F32, device)?,
            ])
        };
        let step = |adamw: &mut AdamW, vars: &[Var]| {
            let [a, b] = [0, 1].map(|at| vars[at].to_dtype(DType::F32)?.exp()?.sum_all());
            adamw.backward_step(&(a? * b?)?)
        };
        let (first, second) = (vars()?, vars()?);
        let mut kept = AdamW::new(first.clone(), PARAMS)?;
        (0..3).try_for_each(|_| step(&mut kept, &first))?;
        let state = kept.state()?;
        (second.iter().zip(&first)).try_for_each(|(copy, var)| copy.set(var))?;
        (0..3).try_for_each(|_| step(&mut kept, &first))?;

        let mut restored = AdamW::new(second.clone(), PARAMS)?;
        restored.set_state(&state)?;
        (0..3).try_for_each(|_| step(&mut restored, &second))?;
        for (name, want) in kept.state()? {
            assert_eq!(values(&restored.state()?[&name])?, values(&want)?, "{name}");
        }
        assert_eq!(values(&second[0])?, values(&first[0])?);

        for (others, cause) in [
            (&second[..1], "more variables"),
            (&second[1..], "0.exp_avg"),
        ] {
            let refused = AdamW::new(others.to_vec(), PARAMS)?.set_state(&state);
            let error = refused.err().context("it took the state")?;
            ensure!(error.to_string().contains(cause), "{error}");
        }
    }
    Ok(())
}
