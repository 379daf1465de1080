//! Ops of one operand, element by element.

use candle_core::{Device, Result, Tensor};
use test_support::judge::{close, equal, map, refused, rounded, zip};
use test_support::*;

#[derive(Clone, Copy, Debug)]
#[rustfmt::skip]
enum Op {
    Abs, Ceil, Floor, Round, Sign, Relu, Neg, Sqr,
    Recip, Sqrt, Exp, Log, Sin, Cos, Tanh, Erf, Gelu, GeluErf, Silu,
}
use Op::*;

impl Op {
    fn apply(self, x: &Tensor) -> Result<Tensor> {
        match self {
            Abs => x.abs(),
            Ceil => x.ceil(),
            Floor => x.floor(),
            Round => x.round(),
            Sign => x.sign(),
            Relu => x.relu(),
            Neg => x.neg(),
            Sqr => x.sqr(),
            Recip => x.recip(),
            Sqrt => x.sqrt(),
            Exp => x.exp(),
            Log => x.log(),
            Sin => x.sin(),
            Cos => x.cos(),
            Tanh => x.tanh(),
            Erf => x.erf(),
            Gelu => x.gelu(),
            GeluErf => x.gelu_erf(),
            Silu => x.silu(),
        }
    }

    /// The size of what is rounded on the way from `x` to `y`.
    fn terms(self, x: f64, y: f64) -> f64 {
        match self {
            // One plus something near minus one, as on the CPU.
            Gelu | GeluErf => x.abs(),
            Sin | Cos => 1.,
            // Rounding the exponent scales the result. Silu's exponential overflows first.
            Exp => y * (1. + x.abs()),
            Silu if x < -80. => 1e-24,
            Silu => y.abs() * (1. - x.min(0.)),
            _ => y.abs(),
        }
    }
}

const INEXACT: [Op; 11] = [
    Recip, Sqrt, Exp, Log, Sin, Cos, Tanh, Erf, Gelu, GeluErf, Silu,
];

#[test]
fn exact_float_functions() {
    let ops = [Abs, Ceil, Floor, Round, Sign, Relu, Neg, Sqr];
    for_all(&pairs(&ops, &ALL_FLOATS), 2, |case, (op, dtype)| {
        let dims = case.dims(0);
        let x = case.operand(dtype, &dims, Values::Extreme)?;
        equal(&op.apply(&x.gpu)?, dtype, &op.apply(&x.wide)?)
    });
}

#[test]
fn relu_of_nan() {
    for_all(&ALL_FLOATS, 1, |_, dtype| {
        let x = Tensor::new(&[f32::NAN, -f32::NAN], &Device::Cpu)?.to_dtype(dtype)?;
        equal(&x.to_device(gpu())?.relu()?, dtype, &x.relu()?)
    });
}

#[test]
fn inexact_float_functions() {
    for_all(&pairs(&INEXACT, &ALL_FLOATS), 2, |case, (op, dtype)| {
        let dims = case.dims(0);
        let x = case.operand(dtype, &dims, Values::Wild)?;
        let want = op.apply(&x.wide)?;
        let terms = zip(&x.wide, &want, |x, y| op.terms(x, y))?;
        close(&op.apply(&x.gpu)?, dtype, &want, &terms)
    });
}

#[test]
fn integer_functions() {
    let ops = [Abs, Ceil, Floor, Round, Sign, Relu];
    for_all(&pairs(&ops, &INTEGERS), 1, |case, (op, dtype)| {
        let dims = case.dims(0);
        let x = case.operand(dtype, &dims, Values::Wild)?;
        let want = match op {
            Abs => map(&x.wide, i64::wrapping_abs)?,
            _ => op.apply(&x.wide)?,
        };
        equal(&op.apply(&x.gpu)?, dtype, &want)
    });
}

#[test]
fn float_functions_refuse_integers() {
    for_all(&INTEGERS, 1, |case, dtype| {
        let x = case.operand(dtype, &[2, 3], Values::Plain)?.gpu;
        INEXACT
            .iter()
            .try_for_each(|op| refused(op.apply(&x), "does not take"))?;
        refused(x.neg(), "neg does not take")?;
        refused(x.sqr(), "sqr does not take")?;
        refused(x.powf(2.), "powf does not take")?;
        refused(x.elu(1.), "elu does not take")
    });
}

#[test]
fn affine() {
    for_all(&DTYPES, 6, |case, dtype| {
        let dims = case.dims(0);
        let x = case.operand(dtype, &dims, Values::Wild)?;
        let (mul, add) = (
            case.pick(&[1., 0., -1., 3.7, 0.1]),
            case.pick(&[0., -2., 5.3]),
        );
        case.note(format!("times {mul} plus {add}"));
        let got = x.gpu.affine(mul, add);
        if dtype.is_int() && (mul.fract(), add.fract()) != (0., 0.) {
            return refused(got, "cannot hold the scalar");
        }
        if dtype.is_int() {
            let want = map(&x.wide, |x: i64| {
                x.wrapping_mul(mul as i64).wrapping_add(add as i64)
            })?;
            return equal(&got?, dtype, &want);
        }
        let product = x.wide.affine(rounded(mul, dtype)?, 0.)?;
        let want = product.affine(1., rounded(add, dtype)?)?;
        close(&got?, dtype, &want, &product)
    });
}

#[test]
fn powf() {
    let exponents = [0., 1., 2., 3., -1., -2., 0.5, -1.3];
    for_all(
        &pairs(&exponents, &ALL_FLOATS),
        1,
        |case, (exponent, dtype)| {
            let dims = case.dims(0);
            let x = case.operand(dtype, &dims, Values::Wild)?;
            let want = x.wide.powf(rounded(exponent, dtype)?)?;
            let terms = map(&want, |y: f64| y.abs() * (1. + y.abs().ln().abs()))?;
            close(&x.gpu.powf(exponent)?, dtype, &want, &terms)
        },
    );
}

#[test]
fn elu() {
    for_all(&ALL_FLOATS, 4, |case, dtype| {
        let dims = case.dims(0);
        let x = case.operand(dtype, &dims, Values::Wild)?;
        let alpha = case.pick(&[1., 2., 0.3]);
        let want = x.wide.elu(rounded(alpha, dtype)?)?;
        close(&x.gpu.elu(alpha)?, dtype, &want, &map(&want, |_| alpha)?)
    });
}
