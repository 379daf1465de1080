//! `sdpa` and flash attention, against attention spelled out for one head at a time.

use crate::check::{near, uniform, Check, Input};
use anyhow::Context;
use candle::attention::{Order, Sequences, Settings};
use candle::{DType, Device, Result, Tensor, Var};
use candle_flash_attn::*;
use candle_nn::ops::sdpa;
use test_support::attention::draw::{slopes, DTYPES, HEAD_SIZES};
use test_support::attention::reference::Rules;
use test_support::{for_all, gpu, pairs, Case};

/// Multiplications in a case's scores, roughly.
const BUDGET: usize = 500_000;

/// Of (head, position, size), and a mask of (head, query, key) that is added.
fn spelled(rules: &Rules, [q, k, v]: [&Tensor; 3], mask: Option<&Tensor>) -> Result<Tensor> {
    let ((heads, queries, _), (key_heads, keys, _)) = (q.dims3()?, k.dims3()?);
    let table = |of: &dyn Fn(i64, i64) -> f64| {
        let lead = keys as i64 - queries as i64;
        let all = (0..queries * keys).map(|at| of((at / keys) as i64 + lead, (at % keys) as i64));
        Tensor::from_iter(all, &Device::Cpu)?.reshape((queries, keys))
    };
    let shown = table(&|here, key| rules.sees(here, key).into())?;
    let distances = table(&|here, key| (here - key).abs() as f64)?;
    let scale = Tensor::new(f64::from(rules.scale), &Device::Cpu)?;
    let head = |head: usize| {
        let shared = head / (heads / key_heads);
        let mut scores = q
            .get(head)?
            .matmul(&k.get(shared)?.t()?)?
            .broadcast_mul(&scale)?;
        if let Some(cap) = rules.cap.map(f64::from) {
            scores = ((scores / cap)?.tanh()? * cap)?;
        }
        let slope = rules.slopes.as_ref().map_or(0., |slopes| slopes[head]);
        scores = (scores - (&distances * f64::from(slope))?)?;
        if let Some(mask) = mask {
            scores = (scores + mask.get(head)?)?;
        }
        let weights = scores.exp()?.mul(&shown)?;
        let totals = weights.sum_keepdim(1)?;
        let totals = (&totals + totals.eq(0.)?.to_dtype(DType::F64)?)?;
        weights.broadcast_div(&totals)?.matmul(&v.get(shared)?)
    };
    Tensor::stack(&(0..heads).map(head).collect::<Result<Vec<_>>>()?, 0)
}

fn batched(rules: &Rules, x: [&Tensor; 3], mask: Option<&Tensor>) -> Result<Tensor> {
    let one = |at: usize| {
        let [q, k, v] = x.map(|x| x.get(at));
        let mask = mask.map(|mask| mask.get(at)).transpose()?;
        spelled(rules, [&q?, &k?, &v?], mask.as_ref())
    };
    Tensor::stack(&(0..x[0].dim(0)?).map(one).collect::<Result<Vec<_>>>()?, 0)
}

fn positions_first(rules: &Rules, x: &[Tensor]) -> Result<Tensor> {
    let [q, k, v] = [0, 1, 2].map(|at| x[at].transpose(1, 2)?.contiguous());
    batched(rules, [&q?, &k?, &v?], None)?.transpose(1, 2)
}

/// The dimensions of `q` and of `k`, as (batch, head, position, size).
fn sizes(case: &mut Case, head_sizes: [usize; 2]) -> [[usize; 4]; 2] {
    let (batch, (heads, key_heads)) = (case.between(1, 2), case.head_counts());
    let size = case.head_size(head_sizes);
    let room = BUDGET / (batch * heads * size);
    let first = case.edge(room / 8);
    let mut lengths = [first, case.edge(room / first.max(16))];
    lengths.rotate_left(case.between(0, 1));
    [
        [batch, heads, lengths[0], size],
        [batch, key_heads, lengths[1], size],
    ]
}

fn operands(case: &mut Case, dtype: DType, dims: [&[usize]; 3]) -> anyhow::Result<Vec<Input>> {
    // With these the weights' gradients are about one in size, whatever the head's.
    let reach = 4. / (dims[2][dims[2].len() - 1] as f64).sqrt();
    let ranges = [[-1.5, 1.5], [-1.5, 1.5], [-reach, reach]];
    (dims
        .into_iter()
        .zip(ranges)
        .map(|(dims, range)| Input::within(case, dtype, dims, range)))
    .collect()
}

#[derive(Clone, Copy, Debug)]
enum Masking {
    None,
    Bytes,
    Floats,
    Learnt,
}

#[test]
fn sdpa_with_every_kind_of_mask() {
    let masks = [
        Masking::None,
        Masking::Bytes,
        Masking::Floats,
        Masking::Learnt,
    ];
    let forms = pairs(&masks, &HEAD_SIZES[1..3]);
    for_all(
        &pairs(&forms, &DTYPES),
        1,
        |case, ((masking, head_sizes), dtype)| {
            let [q, k] = sizes(case, head_sizes);
            let value_size = case.head_size([8, k[3]]);
            let v = [k[0], k[1], k[2], case.pick(&[k[3], value_size])];
            let has_cap = case.one_in(3);
            let rules = case.rules(q[3], q[1], [false, false, has_cap]);
            let mut inputs = operands(case, dtype, [&q, &k, &v])?;
            let scores = [q[0], q[1], q[2], k[2]];
            let mask_dims = scores.map(|size| case.pick(&[1, size, size]));
            let shown = uniform(case, &mask_dims, [-1., 3.])?.gt(0.)?;
            let added = shown.to_dtype(DType::F64)?.log()?;
            let added = match masking {
                Masking::Floats => {
                    (added + (uniform(case, &mask_dims, [-8., 8.])?.round()? / 4.)?)?
                }
                _ => added,
            };
            let mask_type = case.pick(&[dtype, DType::F32]);
            if let Masking::Learnt = masking {
                inputs.push(Input::any(case, dtype, &mask_dims)?);
            }
            let forward = |x: &[Tensor]| {
                let mask = match masking {
                    Masking::None | Masking::Learnt => x.get(3).cloned(),
                    Masking::Bytes => Some(shown.to_device(x[0].device())?),
                    Masking::Floats => Some(added.to_dtype(mask_type)?.to_device(x[0].device())?),
                };
                let (causal, cap) = (rules.right.is_some(), rules.cap.unwrap_or(1.));
                sdpa(&x[0], &x[1], &x[2], mask.as_ref(), causal, rules.scale, cap)
            };
            let reference = |x: &[Tensor]| {
                let mask = match masking {
                    Masking::None | Masking::Learnt => x.get(3),
                    _ => Some(&added),
                };
                let mask = mask.map(|mask| mask.broadcast_as(&scores)).transpose()?;
                batched(&rules, [&x[0], &x[1], &x[2]], mask.as_ref())
            };
            Check::new(dtype, inputs, &forward)
                .against(&reference)
                .run(case)
        },
    );
}

#[test]
fn flash_attention_with_windows_slopes_and_caps() {
    for_all(
        &pairs(&HEAD_SIZES, &DTYPES),
        3,
        |case, (head_sizes, dtype)| {
            let [q, k] = sizes(case, head_sizes).map(|[b, h, n, size]| [b, n, h, size]);
            let features = [2, 3, 3].map(|odds| case.one_in(odds));
            let rules = case.rules(q[3], q[2], features);
            let slopes = slopes(&rules)?;
            let forward = |x: &[Tensor]| {
                let (Rules { left, right, .. }, cap) = (&rules, rules.cap.unwrap_or(0.));
                let [q, k, v] = [&x[0], &x[1], &x[2]];
                flash_attn_alibi_windowed_softcap(
                    q,
                    k,
                    v,
                    slopes.as_ref(),
                    rules.scale,
                    *left,
                    *right,
                    cap,
                )
            };
            let reference = |x: &[Tensor]| positions_first(&rules, x);
            let mut check = Check::new(dtype, operands(case, dtype, [&q, &k, &k])?, &forward);
            check.on_cpu = false;
            check.against(&reference).run(case)
        },
    );
}

/// Axes of one element have no stride that would say which order the others are in.
#[test]
fn flash_attention_with_one_query_key_or_head() {
    let sizes = [
        ([1, 2], [5, 2]),
        ([5, 2], [1, 2]),
        ([5, 1], [3, 1]),
        ([1, 4], [5, 2]),
    ];
    for_all(&sizes, 2, |case, (q, k)| {
        let ([q, k], rules) = ([q, k].map(|[n, h]| [1, n, h, 8]), Rules::plain(0.5, false));
        let forward = |x: &[Tensor]| flash_attn(&x[0], &x[1], &x[2], rules.scale, false);
        let reference = |x: &[Tensor]| positions_first(&rules, x);
        let mut check = Check::new(
            DType::F32,
            operands(case, DType::F32, [&q, &k, &k])?,
            &forward,
        );
        check.on_cpu = false;
        check.against(&reference).run(case)
    });
}

/// Where sequences start. Some are empty, and rows at either end may be in none.
fn starts(case: &mut Case, count: usize, longest: usize) -> Vec<u32> {
    let mut starts = vec![case.pick(&[0, 2])];
    for at in 0..count {
        let length = if at > 0 && case.one_in(4) {
            0
        } else {
            case.edge(longest)
        };
        starts.push(starts[at] + length as u32);
    }
    case.note(format!("starts {starts:?}"));
    starts
}

fn packed(rules: &Rules, x: &[Tensor], [of_q, of_k]: [&[u32]; 2]) -> Result<Tensor> {
    let mut parts = Vec::new();
    for (queries, keys) in of_q.windows(2).zip(of_k.windows(2)) {
        let [q, k, v] = [(0, queries), (1, keys), (2, keys)].map(|(at, ends)| {
            let rows = x[at].narrow(0, ends[0] as usize, (ends[1] - ends[0]) as usize)?;
            rows.transpose(0, 1)?.contiguous()
        });
        let (q, k) = (q?, k?);
        let part = match q.elem_count() == 0 || k.elem_count() == 0 {
            true => q.zeros_like()?,
            false => spelled(rules, [&q, &k, &v?], None)?,
        };
        parts.push(part.transpose(0, 1)?.contiguous()?);
    }
    let after = x[0].dim(0)? - of_q[of_q.len() - 1] as usize;
    Tensor::cat(&parts, 0)?.pad_with_zeros(0, of_q[0] as usize, after)
}

#[test]
fn packed_batches() {
    for_all(
        &pairs(&HEAD_SIZES[1..], &DTYPES),
        2,
        |case, (head_sizes, dtype)| {
            let (size, (heads, key_heads), count) =
                (case.head_size(head_sizes), case.head_counts(), 3);
            let lengths = if size > 128 { [17, 33] } else { [33, 129] };
            let [of_q, of_k] = lengths.map(|longest| starts(case, count, longest));
            let [q, k] = [(&of_q, heads), (&of_k, key_heads)]
                .map(|(starts, heads)| [starts[count] as usize + case.pick(&[0, 3]), heads, size]);
            let features = [2, 3, 3].map(|odds| case.one_in(odds));
            let rules = case.rules(size, heads, features);
            let (slopes, cap) = (slopes(&rules)?, rules.cap.unwrap_or(0.));
            // The most keys are only a guide.
            let most_keys = case.pick(&[1, lengths[1]]);
            let forward = |x: &[Tensor]| {
                let [of_q, of_k] =
                    [&of_q, &of_k].map(|starts| Tensor::new(&starts[..], x[0].device()));
                let ([q, k, v], slopes) = ([&x[0], &x[1], &x[2]], slopes.as_ref());
                flash_attn_varlen_alibi_windowed_softcap(
                    q,
                    k,
                    v,
                    slopes,
                    &of_q?,
                    &of_k?,
                    lengths[0],
                    most_keys,
                    rules.scale,
                    rules.left,
                    rules.right,
                    cap,
                )
            };
            let reference = |x: &[Tensor]| packed(&rules, x, [&of_q, &of_k]);
            let mut check = Check::new(dtype, operands(case, dtype, [&q, &k, &k])?, &forward);
            check.on_cpu = false;
            check.against(&reference).run(case)
        },
    );
}

/// It is what CUDA does for flash attention. The queries take several runs.
#[test]
fn ordinary_ops_give_a_long_packed_batchs_gradients() {
    for_all(&[()], 1, |case, ()| {
        let (of_q, of_k) = ([1u32, 1100, 1103], [0u32, 2100, 2105]);
        let rules = Rules {
            left: Some(700),
            ..Rules::plain(0.5, true)
        };
        let x =
            [[1104, 4, 2], [2105, 2, 2], [2105, 2, 2]].map(|dims| uniform(case, &dims, [-1., 1.]));
        let x = x
            .into_iter()
            .map(|x| Ok(Var::from_tensor(&x?)?.into_inner()));
        let (x, grad) = (
            x.collect::<anyhow::Result<Vec<_>>>()?,
            uniform(case, &[1104, 4, 2], [-1., 1.])?,
        );
        let want = packed(&rules, &x, [&of_q, &of_k])?
            .mul(&grad)?
            .sum_all()?
            .backward()?;
        let starts = [
            Tensor::new(&of_q, &Device::Cpu)?,
            Tensor::new(&of_k, &Device::Cpu)?,
        ];
        let settings = Settings {
            order: Order::Packed(Sequences {
                cu_seqlens: starts.each_ref(),
                max_seqlen: [0; 2],
                block_table: None,
                ranges: None,
            }),
            scale: rules.scale,
            window: [rules.left, rules.right],
            ..Settings::default()
        };
        let detached = [0, 1, 2].map(|at| x[at].detach());
        let got =
            settings.gradients_by_ops(detached.each_ref(), &grad, [true, true, true, false])?;
        (x.iter().zip(got)).try_for_each(|(x, got)| {
            near(&got.context("none")?, want.get(x).context("none")?, 1., 1.)
        })
    });
}

/// Some matrix cores take subnormal halves for zero, and all would round them coarsely.
#[test]
fn gradients_in_f16_keep_their_precision_at_any_size() {
    for_all(&[-9, 0, 9], 1, |case, power| {
        let dims = [[1, 2, 40, 64], [1, 1, 200, 64], [1, 1, 200, 64]];
        let half = |x: Tensor| x.to_dtype(DType::F16);
        let x = dims.map(|dims| Ok(half(uniform(case, &dims, [-1., 1.])?)?));
        let x = x.into_iter().collect::<anyhow::Result<Vec<_>>>()?;
        let steps = uniform(case, &dims[0], [-8., 8.])?.round()?;
        let grad = half((steps * 2f64.powi(power - 1))?)?;
        let [got, want] =
            [(DType::F16, gpu()), (DType::F64, &Device::Cpu)].map(|(dtype, device)| {
                let place = |x: &Tensor| x.to_dtype(dtype)?.to_device(device);
                let [q, k, v] = [0, 1, 2].map(|at| Var::from_tensor(&place(&x[at])?));
                let [q, k, v] = [q?, k?, v?];
                let result = sdpa(&q, &k, &v, None, false, 0.125, 1.)?;
                let mut store = result.mul(&place(&grad)?)?.sum_all()?.backward()?;
                Ok::<_, candle::Error>([q, k, v].map(|x| store.remove(&x)))
            });
        (got?.into_iter().zip(want?))
            .try_for_each(|(got, want)| near(&got.context("none")?, &want.context("none")?, 3., 0.))
    });
}
