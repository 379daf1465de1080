//! Attention in f64, from its definition, and how far a result may be from it.

use anyhow::{ensure, Result};
use candle_core::{DType, Device, Tensor};

/// Everything but the tensors.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub scale: f32,
    pub cap: Option<f32>,
    pub left: Option<usize>,
    pub right: Option<usize>,
    pub slopes: Option<Vec<f32>>,
    pub ranges: Vec<[i32; 2]>,
}

impl Rules {
    pub fn plain(scale: f32, causal: bool) -> Self {
        Self {
            scale,
            right: causal.then_some(0),
            ..Self::default()
        }
    }

    pub fn sees(&self, here: i64, key: i64) -> bool {
        let within = |reach: Option<usize>, gap: i64| {
            gap <= 0 || reach.is_none_or(|reach| gap as usize <= reach)
        };
        let holds = |[start, end]: [i32; 2], at: i64| (start.into()..end.into()).contains(&at);
        (within(self.left, here - key) && within(self.right, key - here))
            || (self.ranges.iter()).any(|&range| holds(range, here) && holds(range, key))
    }

    /// Judges one sequence. Tensors are (head, position, size), and the additive `mask` is (head,
    /// query, key).
    pub fn judge(
        &self,
        got: &Tensor,
        [q, k, v]: [&Tensor; 3],
        mask: Option<&Tensor>,
    ) -> Result<()> {
        ensure!(got.device().is_rocm(), "the result left the GPU");
        let (heads, queries, _) = q.dims3()?;
        let (key_heads, _, size) = v.dims3()?;
        ensure!(got.dims() == [heads, queries, size], "got {got:?}");
        let dtype = got.dtype();
        let (got, q, k, v) = (wide(got)?, wide(q)?, wide(k)?, wide(v)?);
        let mask = mask.map(wide).transpose()?;
        for (head, query) in (0..heads).flat_map(|h| (0..queries).map(move |i| (h, i))) {
            let shared = head / (heads / key_heads);
            let here = (query + k[shared].len()) as i64 - queries as i64;
            let bias = |key: usize| {
                let slope = self.slopes.as_ref().map_or(0., |slopes| slopes[head]);
                let added = mask.as_ref().map_or(0., |mask| mask[head][query][key]);
                added - f64::from(slope) * (here - key as i64).abs() as f64
            };
            let scores: Vec<_> = (k[shared].iter().enumerate())
                .filter(|&(key, _)| self.sees(here, key as i64) && bias(key).is_finite())
                .map(|(key, line)| self.score(&q[head][query], line, bias(key), &v[shared][key]))
                .collect();
            let row = &got[head][query];
            for (dim, (want, slack)) in weighted_mean(&scores, size, dtype).enumerate() {
                ensure!(
                    (row[dim] - want).abs() <= slack,
                    "head {head}, query {query}, element {dim}: got {}, expected {want} ± {slack}",
                    row[dim]
                );
            }
        }
        Ok(())
    }

    fn score<'a>(&self, query: &[f64], key: &[f64], bias: f64, value: &'a [f64]) -> Score<'a> {
        let (mut sum, mut terms, mut dim) = (0., 0., 0);
        // Iterators are slow in an unoptimized build.
        while dim < query.len() {
            let term = query[dim] * key[dim];
            sum += term;
            terms += term.abs();
            dim += 1;
        }
        let (scale, cap) = (f64::from(self.scale), self.cap.map(f64::from));
        Score {
            score: cap.map_or(sum * scale, |cap| cap * (sum * scale / cap).tanh()) + bias,
            terms: terms * scale.abs() + bias.abs(),
            value,
        }
    }
}

struct Score<'a> {
    score: f64,
    /// The sum of the magnitudes that went into it.
    terms: f64,
    value: &'a [f64],
}

/// Each element, with the error allowed: half a step of `dtype` for each weight and for the
/// result, and eight roundings in f32 of a score's terms. No keys give exactly zero.
fn weighted_mean(scores: &[Score], size: usize, dtype: DType) -> impl Iterator<Item = (f64, f64)> {
    let rounding = 8. * f64::from(f32::EPSILON);
    let (step, least_normal) = match dtype {
        DType::F16 => (2f64.powi(-10), 2f64.powi(-14)),
        DType::BF16 => (2f64.powi(-7), f32::MIN_POSITIVE.into()),
        _ => (rounding, f32::MIN_POSITIVE.into()),
    };
    let peak = scores.iter().map(|s| s.score).fold(f64::MIN, f64::max);
    let weight = |s: &Score| (s.score - peak).exp();
    let total: f64 = scores.iter().map(weight).sum();
    let mean_terms = scores.iter().map(|s| weight(s) * s.terms).sum::<f64>() / total;
    let underflow = least_normal * step * scores.len().min(1) as f64;
    let mut result = vec![(0., underflow); size];
    for s in scores {
        // Some matrix cores flush subnormal weights. In f16 the highest is 2^15.
        let lift = if dtype == DType::F16 { 32768. } else { 1. };
        let error = match weight(s) * lift < least_normal {
            true => 1.,
            false => step + rounding * (s.terms + mean_terms),
        };
        let (share, result, mut dim) = (weight(s) / total, &mut result[..], 0);
        while dim < size {
            result[dim].0 += share * s.value[dim];
            result[dim].1 += share * s.value[dim].abs() * error;
            dim += 1;
        }
    }
    result.into_iter()
}

fn wide(tensor: &Tensor) -> Result<Vec<Vec<Vec<f64>>>> {
    let (heads, lines, _) = tensor.dims3()?;
    if tensor.elem_count() == 0 {
        return Ok(vec![vec![Vec::new(); lines]; heads]);
    }
    let on_cpu = tensor.force_contiguous()?.to_device(&Device::Cpu)?;
    Ok(on_cpu.to_dtype(DType::F64)?.to_vec3()?)
}
