//! Pointwise expressions on floats: several elementwise ops as one.

use super::size::{Scalar, Size};
use super::view::{Storage, View};
use candle_kernels::hip::table::{Binary, Unary};
use candle_kernels::hip::DType;

/// What a step does to the running value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action<N = usize> {
    Cast,
    Unary(Unary, [Scalar<N>; 2]),
    /// With the next input as the right operand.
    Binary(Binary),
    /// With the next input as the left operand.
    Swapped(Binary),
}

impl<N> Action<N> {
    /// Its op, if it takes an input.
    pub(crate) fn binary(&self) -> Option<Binary> {
        match *self {
            Self::Binary(op) | Self::Swapped(op) => Some(op),
            _ => None,
        }
    }
}

/// The value starts as the first input, and is rounded to each step's type after it. The inputs
/// have as many elements as the output, and meet in row-major order whatever their shapes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expr<N = usize> {
    length: u8,
    steps: [(Action<N>, DType); MAX_STEPS],
}

const MAX_STEPS: usize = 8;
const MAX_INPUTS: usize = 4;

pub fn is_pointwise_float<B: Storage>(view: &View<B>) -> bool {
    matches!(view.dtype, DType::F32 | DType::F16 | DType::BF16)
}

impl<N: Copy> Expr<N> {
    pub(crate) const MAX_STEPS: usize = MAX_STEPS;
    pub(crate) const MAX_INPUTS: usize = MAX_INPUTS;

    /// After a convolution, which has a batch norm's three as well as a bias and a residual.
    pub(crate) const MAX_CONV_INPUTS: usize = 6;

    /// Gives its one input.
    pub(crate) const IDENTITY: Self = Self {
        length: 0,
        steps: [(Action::Cast, DType::F32); MAX_STEPS],
    };

    pub(crate) fn steps(&self) -> &[(Action<N>, DType)] {
        &self.steps[..self.length.into()]
    }

    pub(crate) fn input_count(&self) -> usize {
        1 + (self.steps().iter().filter_map(|step| step.0.binary())).count()
    }

    /// The type of its result, given that of its first input.
    pub(crate) fn result(&self, first: DType) -> DType {
        self.steps().last().map_or(first, |step| step.1)
    }

    pub(crate) fn map<M: Copy>(&self, convert: &mut impl FnMut(N) -> M) -> Expr<M> {
        let mut mapped = Expr::IDENTITY;
        mapped.length = self.length;
        for (step, &(action, dtype)) in mapped.steps.iter_mut().zip(self.steps()) {
            let action = match action {
                Action::Cast => Action::Cast,
                Action::Unary(op, scalars) => Action::Unary(op, scalars.map(|x| x.map(convert))),
                Action::Binary(op) => Action::Binary(op),
                Action::Swapped(op) => Action::Swapped(op),
            };
            *step = (action, dtype);
        }
        mapped
    }
}

impl<N: Size> Expr<N> {
    /// `None` for a function that expressions lack.
    pub(crate) fn single(action: Action<N>, dtype: DType) -> Option<Self> {
        use Unary::*;
        if let Action::Unary(op, _) = action {
            let is_cheap = matches!(op, Abs | Affine | Neg | Recip | Relu | Sqr | Sqrt);
            (is_cheap || matches!(op, Exp | Gelu | GeluErf | Sigmoid | Silu | Tanh))
                .then_some(())?;
        }
        Self::IDENTITY.followed_by(&[(action, dtype)], MAX_INPUTS)
    }

    fn followed_by(mut self, steps: &[(Action<N>, DType)], max_inputs: usize) -> Option<Self> {
        let free = &mut self.steps[self.length.into()..];
        free.get_mut(..steps.len())?.copy_from_slice(steps);
        self.length += steps.len() as u8;
        (self.input_count() <= max_inputs).then_some(self)
    }

    /// Its steps from number `first` on, as expressions of at most `MAX_INPUTS` inputs. Each starts
    /// from the last one's result.
    pub(crate) fn parts_from(&self, first: usize) -> impl Iterator<Item = Self> + '_ {
        let mut rest = &self.steps()[first..];
        std::iter::from_fn(move || {
            let part = |length| Self::IDENTITY.followed_by(&rest[..length], MAX_INPUTS);
            let longest = (1..=rest.len()).rev().find_map(part)?;
            rest = &rest[longest.length.into()..];
            Some(longest)
        })
    }

    /// This expression's result stands for `next`'s input number `input`.
    pub(crate) fn feeding(self, mut next: Self, input: usize, max_inputs: usize) -> Option<Self> {
        match (input, next.steps[0].0) {
            (0, _) => {}
            (1, Action::Binary(op)) => next.steps[0].0 = Action::Swapped(op),
            _ => return None,
        }
        self.followed_by(next.steps(), max_inputs)
    }
}
