//! Convolutions and their transposes.

use anyhow::Result;
use candle_core::{DType, Tensor};
use test_support::judge::{close, equal, unless_both_refuse};
use test_support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Conv1d,
    Conv2d,
    Transpose1d,
    Transpose2d,
}
use Kind::*;

#[derive(Clone, Copy, Debug)]
pub enum Grouping {
    Single,
    Grouped,
    Depthwise,
}
use Grouping::*;

#[derive(Debug)]
pub struct Conv {
    kind: Kind,
    pub input: Vec<usize>,
    pub filters: Vec<usize>,
    padding: usize,
    output_padding: usize,
    stride: usize,
    dilation: usize,
    groups: usize,
}

impl Conv {
    pub fn draw(case: &mut Case, kind: Kind, grouping: Grouping) -> Self {
        let (groups, inputs, outputs) = match grouping {
            Single => (1, case.size(17), case.size(17)),
            Grouped => (case.between(2, 3), case.between(1, 5), case.between(1, 5)),
            Depthwise => (case.between(2, 9), 1, case.pick(&[1, 1, 2])),
        };
        let transposed = matches!(kind, Transpose1d | Transpose2d);
        let (stride, dilation) = (case.pick(&[1, 1, 2, 3]), case.pick(&[1, 1, 2]));
        let mut input = vec![case.between(1, 2), groups * inputs];
        let mut filters = match transposed {
            true => vec![groups * inputs, outputs],
            false => vec![groups * outputs, inputs],
        };
        let mut padding = case.between(0, 2);
        let usual = case.pick(&[1, 2, 3, 3, 3, 5]);
        let longest: &[usize] = if matches!(kind, Conv1d | Transpose1d) {
            &[130]
        } else {
            &[8, 17]
        };
        for &longest in longest {
            let taps = if case.one_in(5) {
                case.between(1, 4)
            } else {
                usual
            };
            let reach = dilation * (taps - 1) + 1;
            let len = case.size(longest);
            filters.push(taps);
            if transposed {
                // The output must not be empty, and upstream subtracts before it adds.
                padding = padding.min((len - 1) * stride / 2);
                input.push(len);
            } else {
                input.push(len.max(reach.saturating_sub(2 * padding)));
            }
        }
        let output_padding = case.between(0, stride - 1);
        let conv = Self {
            kind,
            input,
            filters,
            padding,
            output_padding,
            stride,
            dilation,
            groups,
        };
        case.note(format!("{conv:?}"));
        conv
    }

    /// Upstream's backward pass underflows on outputs shorter than twice the padding, and for
    /// one group takes the width's remainder after the last stride to be the height's.
    pub fn differentiable(mut self) -> Self {
        for (len, taps) in self.input.iter_mut().zip(&self.filters).skip(2) {
            *len += 4 * self.stride;
            if self.groups == 1 {
                *len -= (*len + 2 * self.padding - self.dilation * (taps - 1) - 1) % self.stride;
            }
        }
        self
    }

    pub fn apply(&self, x: &Tensor, filters: &Tensor) -> candle_core::Result<Tensor> {
        let &Self {
            padding,
            output_padding,
            stride,
            dilation,
            groups,
            ..
        } = self;
        match self.kind {
            Conv1d => x.conv1d(filters, padding, stride, dilation, groups),
            Conv2d => x.conv2d(filters, padding, stride, dilation, groups),
            Transpose1d => {
                x.conv_transpose1d(filters, padding, output_padding, stride, dilation, groups)
            }
            Transpose2d => x.conv_transpose2d(filters, padding, output_padding, stride, dilation),
        }
    }
}

fn check(case: &mut Case, kind: Kind, grouping: Grouping, dtype: DType) -> Result<()> {
    let conv = Conv::draw(case, kind, grouping);
    let values = if FLOATS.contains(&dtype) {
        Values::Plain
    } else {
        Values::Units
    };
    let x = case.operand(dtype, &conv.input, values)?;
    let filters = case.operand(dtype, &conv.filters, values)?;
    let got = conv.apply(&x.gpu, &filters.gpu);
    let on_cpu = || conv.apply(&x.cpu.zeros_like()?, &filters.cpu.zeros_like()?);
    let got = unless_both_refuse(got, on_cpu)?;
    let (x, filters) = (
        x.wide.to_dtype(DType::F64)?,
        filters.wide.to_dtype(DType::F64)?,
    );
    let want = conv.apply(&x, &filters)?;
    match dtype.is_int() {
        true => equal(&got, dtype, &want.to_dtype(DType::I64)?),
        false => close(&got, dtype, &want, &conv.apply(&x.abs()?, &filters.abs()?)?),
    }
}

#[test]
fn floats() {
    let kinds = [Conv1d, Conv2d, Transpose1d, Transpose2d];
    for_all(&pairs(&kinds, &FLOATS), 3, |case, (kind, dtype)| {
        check(case, kind, Single, dtype)
    });
}

#[test]
fn grouped_and_depthwise() {
    let forms = pairs(&[Conv1d, Conv2d, Transpose1d], &[Grouped, Depthwise]);
    for_all(
        &pairs(&forms, &FLOATS),
        2,
        |case, ((kind, grouping), dtype)| check(case, kind, grouping, dtype),
    );
}

#[test]
fn other_types_where_the_cpu_takes_them() {
    let kinds = [Conv1d, Conv2d, Transpose1d, Transpose2d];
    let dtypes = [&INTEGERS[..], &[DType::F8E4M3]].concat();
    for_all(&pairs(&kinds, &dtypes), 1, |case, (kind, dtype)| {
        check(case, kind, Single, dtype)
    });
}
