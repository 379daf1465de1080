//! The gradient check. The reference is the op in f64 on the CPU, whose gradients must first agree
//! with its own finite differences. So the judge of last resort is the forward pass alone.

use anyhow::{ensure, Context, Result};
use candle::rocm_backend::Compilation;
use candle::{DType, Device, Tensor, Var};
use rand::Rng;
use test_support::{own_gpu, Case, View};

pub type Forward<'a> = &'a dyn Fn(&[Tensor]) -> candle::Result<Tensor>;

/// A view of a flat variable.
pub struct Input {
    view: View,
    flat: Tensor,
    is_frozen: bool,
}

pub struct Check<'a> {
    pub dtype: DType,
    pub inputs: Vec<Input>,
    pub forward: Forward<'a>,
    /// The same function, in ops that the CPU has in f64.
    pub reference: Forward<'a>,
    /// Whether the CPU has `forward` in f32.
    pub on_cpu: bool,
}

impl Input {
    pub fn any(case: &mut Case, dtype: DType, dims: &[usize]) -> Result<Self> {
        Self::within(case, dtype, dims, [-2., 2.])
    }

    pub fn within(case: &mut Case, dtype: DType, dims: &[usize], range: [f64; 2]) -> Result<Self> {
        let view = case.view(dims);
        Self::of(case, view, dtype, range)
    }

    pub fn dense(case: &mut Case, dtype: DType, dims: &[usize]) -> Result<Self> {
        let view = case.dense_view(dims);
        Self::of(case, view, dtype, [-2., 2.])
    }

    fn of(case: &mut Case, view: View, dtype: DType, range: [f64; 2]) -> Result<Self> {
        let flat = uniform(case, &[view.flat_len()], range)?.to_dtype(dtype)?;
        let is_frozen = case.one_in(4);
        case.note(format!(
            "{:?}, frozen: {is_frozen}",
            view.of(&flat)?.layout()
        ));
        Ok(Self {
            view,
            flat: flat.to_dtype(DType::F64)?,
            is_frozen,
        })
    }
}

/// In f64, on the CPU.
pub fn uniform(case: &mut Case, dims: &[usize], [low, high]: [f64; 2]) -> Result<Tensor> {
    let values = (0..dims.iter().product()).map(|_: usize| case.rng.random_range(low..high));
    Ok(Tensor::from_iter(values, &Device::Cpu)?.reshape(dims)?)
}

pub fn values(x: &Tensor) -> Result<Vec<f64>> {
    let flat = x.flatten_all()?.to_device(&Device::Cpu)?;
    Ok(flat.to_dtype(DType::F64)?.to_vec1()?)
}

/// Half a step of the type, but for sums in f32 and f64, which round at each term.
pub fn rounding(dtype: DType) -> f64 {
    match dtype {
        DType::BF16 => 2f64.powi(-8),
        DType::F16 => 2f64.powi(-11),
        DType::F32 => 2f64.powi(-19),
        _ => 2f64.powi(-40),
    }
}

/// Within some roundings of the largest of `want`, or of `least` if that is larger.
pub fn near(got: &Tensor, want: &Tensor, roundings: f64, least: f64) -> Result<()> {
    ensure!(got.dims() == want.dims(), "got {got:?}, expected {want:?}");
    let (dtype, got, want) = (got.dtype(), values(got)?, values(want)?);
    let slack = roundings * rounding(dtype) * want.iter().fold(least, |top, x| top.max(x.abs()));
    for (at, (got, want)) in got.iter().zip(&want).enumerate() {
        ensure!(
            (got - want).abs() <= slack,
            "element {at} is {got}, expected {want} ± {slack}"
        );
    }
    Ok(())
}

impl<'a> Check<'a> {
    pub fn new(dtype: DType, inputs: Vec<Input>, forward: Forward<'a>) -> Self {
        Self {
            dtype,
            inputs,
            forward,
            reference: forward,
            on_cpu: true,
        }
    }

    pub fn against(self, reference: Forward<'a>) -> Self {
        Self { reference, ..self }
    }

    fn apply(&self, forward: Forward, flats: &[Tensor]) -> Result<Tensor> {
        let views = self.inputs.iter().zip(flats).map(|(input, flat)| {
            let view = input.view.of(flat)?;
            // The CPU refuses many layouts.
            Ok(match flat.device().is_cpu() {
                true => view.force_contiguous()?,
                false => view,
            })
        });
        Ok(forward(&views.collect::<Result<Vec<_>>>()?)?)
    }

    /// Of the sum of the result times `weights`. A frozen input has none.
    fn gradients(
        &self,
        forward: Forward,
        (flats, weights): (&[Tensor], &Tensor),
        (dtype, device): (DType, &Device),
    ) -> Result<Vec<Option<Tensor>>> {
        let leaves = self.inputs.iter().zip(flats).map(|(input, flat)| {
            let flat = flat.to_dtype(dtype)?.to_device(device)?;
            Ok(match input.is_frozen {
                true => flat,
                false => Var::from_tensor(&flat)?.into_inner(),
            })
        });
        let leaves = leaves.collect::<Result<Vec<_>>>()?;
        let result = self.apply(forward, &leaves)?;
        let weights = weights.to_dtype(result.dtype())?.to_device(device)?;
        let store = result.mul(&weights)?.sum_all()?.backward()?;
        let found = Vec::from_iter(leaves.iter().map(|leaf| store.get(leaf).cloned()));
        let variables = leaves.iter().filter(|leaf| leaf.is_variable()).count();
        ensure!(
            found.iter().flatten().count() == variables,
            "a gradient is missing"
        );
        ensure!(
            store.get_ids().count() == variables,
            "a gradient is kept that no variable has"
        );
        Ok(found)
    }

    /// It is judged a little way off the inputs, where no two are equal.
    fn check_reference(&self, case: &mut Case, weights: &Tensor) -> Result<()> {
        const STEP: f64 = 1e-7;
        let mut noise = |size: f64| -> Result<Vec<Tensor>> {
            let dims = self.inputs.iter().map(|input| input.flat.dims());
            dims.map(|dims| uniform(case, dims, [-size, size]))
                .collect()
        };
        let (offsets, directions) = (noise(1e-3)?, noise(1.)?);
        let flats = (self.inputs.iter().zip(offsets)).map(|(input, offset)| &input.flat + offset);
        let flats = flats.collect::<candle::Result<Vec<_>>>()?;
        let on_cpu = (DType::F64, &Device::Cpu);
        let gradients = self.gradients(self.reference, (&flats, weights), on_cpu)?;
        for (at, gradient) in gradients.iter().enumerate() {
            let Some(gradient) = gradient else { continue };
            let [before, after] = [-STEP, STEP].map(|step| {
                let mut moved = flats.clone();
                moved[at] = (&flats[at] + (&directions[at] * step)?)?;
                self.apply(self.reference, &moved)
            });
            let (before, after) = (before?.mul(weights)?, after?.mul(weights)?);
            let want = values(&(&after - before)?.sum_all()?)?[0] / (2. * STEP);
            // What the results' own roundings make of their difference.
            let noise = values(&after.abs()?.sum_all()?)?[0] * 1e3 * f64::EPSILON / STEP;
            let terms = values(&gradient.mul(&directions[at])?)?;
            let (got, size) = terms
                .iter()
                .fold((0., 1.), |(sum, size), x| (sum + x, size + x.abs()));
            ensure!(
                (got - want).abs() < 1e-6 * size + noise,
                "input {at}: in f64 the slope is {got}, but differences give {want}"
            );
        }
        Ok(())
    }

    pub fn run(mut self, case: &mut Case) -> Result<()> {
        if self.inputs.iter().all(|input| input.is_frozen) {
            self.inputs[0].is_frozen = false;
        }
        let flats = Vec::from_iter(self.inputs.iter().map(|input| input.flat.clone()));
        let dims = self.apply(self.reference, &flats)?.dims().to_vec();
        // Every type holds them exactly.
        let weights = ((uniform(case, &dims, [-64., 64.])?.round()?) / 64.)?;
        self.check_reference(case, &weights)?;
        let problem = (&flats[..], &weights);
        let want = self.gradients(self.reference, problem, (DType::F64, &Device::Cpu))?;

        let mut places = vec![("without fusion", own_gpu()), ("with fusion", own_gpu())];
        places[0].1.as_rocm_device()?.set_fusion(false);
        // Compiling takes far longer than a case does.
        let when = case.pick(&[[Compilation::Off; 7].as_slice(), &[Compilation::AtOnce]].concat());
        places[1].1.as_rocm_device()?.set_compilation(when);
        places.extend((self.on_cpu && self.dtype == DType::F32).then_some(("CPU", Device::Cpu)));
        for (place, device) in &places {
            let got = self.gradients(self.forward, problem, (self.dtype, device));
            for (at, (got, want)) in got.context(*place)?.iter().zip(&want).enumerate() {
                let Some((got, want)) = got.as_ref().zip(want.as_ref()) else {
                    continue;
                };
                ensure!(got.dtype() == self.dtype && got.is_contiguous() && !got.track_op());
                // The terms are about one in size, and their sum may cancel.
                let uses = self.inputs[at]
                    .view
                    .of(&flats[at])?
                    .elem_count()
                    .max(weights.elem_count());
                let least = (uses as f64 / want.elem_count() as f64).sqrt().max(1.);
                near(got, want, 6., least).with_context(|| format!("{place}, input {at}"))?;
            }
        }
        Ok(())
    }
}
