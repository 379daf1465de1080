//! Batches of equal lengths: `sdpa`, `FlashAttn` and its five functions.

use anyhow::Result;
use candle::{DType, Tensor};
use candle_flash_attn::*;
use candle_nn::ops::sdpa;
use test_support::attention::draw::{noise, slopes, DTYPES, EDGES, HEAD_SIZES};
use test_support::attention::reference::Rules;
use test_support::{for_all, gpu, own_gpu, pairs, Case};

/// Multiplications in a case's scores, roughly.
const BUDGET: usize = 600_000;

struct Sizes {
    batch: usize,
    heads: (usize, usize),
    lengths: (usize, usize),
    size: usize,
}

impl Sizes {
    fn any(case: &mut Case, head_sizes: [usize; 2]) -> Self {
        let (batch, heads) = (case.between(1, 2), case.head_counts());
        let size = case.head_size(head_sizes);
        let room = BUDGET / (batch * heads.0 * size);
        let keys = case.edge(room / 4);
        Self {
            batch,
            heads,
            lengths: (case.edge(room / keys.max(16)), keys),
            size,
        }
    }

    fn single(lengths: (usize, usize), size: usize) -> Self {
        Self {
            batch: 1,
            heads: (1, 1),
            lengths,
            size,
        }
    }
}

/// Tensors are (batch, head, position, size).
pub fn judge(
    rules: &Rules,
    got: &Tensor,
    inputs: [&Tensor; 3],
    mask: Option<&Tensor>,
) -> Result<()> {
    anyhow::ensure!(got.dtype() == inputs[0].dtype() && got.dim(0)? == inputs[0].dim(0)?);
    for index in 0..got.dim(0)? {
        let [q, k, v] = inputs.map(|input| input.get(index));
        let mask = mask.map(|mask| mask.get(index)).transpose()?;
        rules.judge(&got.get(index)?, [&q?, &k?, &v?], mask.as_ref())?;
    }
    Ok(())
}

/// Through the function that has just these of window, slopes and cap, or else `FlashAttn`.
fn check_flash(case: &mut Case, dtype: DType, sizes: Sizes, features: [bool; 3]) -> Result<()> {
    let (heads, lengths) = (sizes.heads, sizes.lengths);
    let mut draw = |length, heads| case.heads(dtype, &[sizes.batch, length, heads, sizes.size]);
    let q = draw(lengths.0, heads.0)?;
    let (k, v) = (draw(lengths.1, heads.1)?, draw(lengths.1, heads.1)?);
    let rules = case.rules(sizes.size, heads.0, features);
    let (scale, left, right) = (rules.scale, rules.left, rules.right);
    let slopes = slopes(&rules)?;
    let got = match (features[0], slopes.as_ref(), rules.cap) {
        (false, None, None) => flash_attn(&q, &k, &v, scale, right.is_some()),
        (true, None, None) => flash_attn_windowed(&q, &k, &v, scale, left, right),
        (false, Some(slopes), None) => flash_attn_alibi(&q, &k, &v, slopes, scale, right.is_some()),
        (true, Some(slopes), None) => {
            flash_attn_alibi_windowed(&q, &k, &v, slopes, scale, left, right)
        }
        (true, slopes, Some(cap)) => {
            flash_attn_alibi_windowed_softcap(&q, &k, &v, slopes, scale, left, right, cap)
        }
        (false, _, softcap) => {
            let op = FlashAttn {
                softmax_scale: scale,
                alibi_slopes: slopes,
                window_size_left: left,
                window_size_right: right,
                softcap,
            };
            q.apply_op3(&k, &v, op)
        }
    }?;
    let [got, q, k, v] = [got, q, k, v].map(|tensor| tensor.transpose(1, 2));
    judge(&rules, &got?, [&q?, &k?, &v?], None)
}

fn any_features(case: &mut Case) -> [bool; 3] {
    [2, 3, 3].map(|n| case.one_in(n))
}

#[test]
fn flash_attention_with_each_set_of_features() {
    for_all(
        &pairs(&DTYPES, &[0, 1, 2, 3, 4, 5, 6, 7]),
        2,
        |case, (dtype, set)| {
            let head_sizes = case.pick(&HEAD_SIZES);
            let sizes = Sizes::any(case, head_sizes);
            check_flash(case, dtype, sizes, [1, 2, 4].map(|bit| set & bit != 0))
        },
    );
}

#[test]
fn lengths_on_both_sides_of_every_edge() {
    for_all(
        &pairs(&EDGES, &[64, 128, 256, 512]),
        1,
        |case, (edge, size)| {
            // Wider heads have smaller tiles.
            if edge * size > 257 * 128 {
                return Ok(());
            }
            for dtype in [case.pick(&DTYPES[..2]), DType::F32] {
                for lengths in [(edge, case.edge(5)), (case.edge(5), edge)] {
                    let features = [case.one_in(4), false, false];
                    check_flash(case, dtype, Sizes::single(lengths, size), features)?;
                }
            }
            Ok(())
        },
    );
}

#[test]
fn windows_cross_blocks_and_tiles() {
    for_all(&pairs(&DTYPES, &[8, 72, 136]), 1, |case, (dtype, size)| {
        let lengths = (case.between(130, 160), case.between(130, 160));
        check_flash(
            case,
            dtype,
            Sizes::single(lengths, size),
            [true, false, false],
        )
    });
}

#[test]
fn every_head_size() {
    let sizes: Vec<_> = (8..=256).step_by(8).chain([512]).collect();
    for_all(&pairs(&DTYPES, &sizes), 1, |case, (dtype, size)| {
        check_flash(case, dtype, Sizes::single((3, 9), size), [false; 3])
    });
}

#[test]
fn decoding_a_long_cache() {
    for_all(
        &pairs(&DTYPES, &HEAD_SIZES),
        2,
        |case, (dtype, head_sizes)| {
            let size = case.head_size(head_sizes);
            let sizes = Sizes {
                batch: 1,
                heads: case.head_counts(),
                lengths: (
                    case.pick(&[1, 1, 2, 7]),
                    case.between(256, 256 + 32768 / size),
                ),
                size,
            };
            let features = any_features(case);
            check_flash(case, dtype, sizes, features)
        },
    );
}

#[test]
fn sdpa_with_each_kind_of_mask() {
    let kinds = ["none", "boolean", "f32", "as q"];
    for_all(&pairs(&DTYPES, &kinds), 4, |case, (dtype, kind)| {
        let head_sizes = case.pick(&HEAD_SIZES);
        let sizes = Sizes::any(case, head_sizes);
        let (batch, (heads, key_heads), (queries, keys)) =
            (sizes.batch, sizes.heads, sizes.lengths);
        let other_size = case.head_size([8, 256]);
        let value_size = case.pick(&[sizes.size, other_size]);
        let q = case.heads(dtype, &[batch, heads, queries, sizes.size])?;
        let k = case.heads(dtype, &[batch, key_heads, keys, sizes.size])?;
        let v = case.heads(dtype, &[batch, key_heads, keys, value_size])?;

        let scores = [batch, heads, queries, keys];
        let mask_dims = &scores[case.pick(&[0, 0, 2, 3])..];
        let threshold = case.pick(&[-1., 1.5]);
        let hide = |shown: &Tensor, values: &Tensor| {
            shown.where_cond(values, &(values.zeros_like()? + f64::NEG_INFINITY)?)
        };
        let mask = case.view_of(mask_dims, |seed, count| {
            let values = noise(seed, dtype, &[count])?;
            let shown = values.gt(threshold)?;
            Ok(match kind {
                "boolean" => (shown * 7.)?,
                "f32" => hide(&shown, &values)?.to_dtype(DType::F32)?,
                _ => hide(&shown, &values)?,
            })
        })?;
        let added = match kind {
            "none" => None,
            "boolean" => Some(hide(&mask, &Tensor::zeros(mask_dims, dtype, gpu())?)?),
            _ => Some(mask.clone()),
        };
        let added = added.map(|added| added.broadcast_as(&scores)).transpose()?;

        let capped = case.one_in(3);
        let rules = case.rules(sizes.size, heads, [false, false, capped]);
        let (mask, causal) = (added.is_some().then_some(&mask), rules.right.is_some());
        let got = sdpa(
            &q,
            &k,
            &v,
            mask,
            causal,
            rules.scale,
            rules.cap.unwrap_or(1.),
        )?;
        judge(&rules, &got, [&q, &k, &v], added.as_ref())
    });
}

#[test]
fn grouped_and_transposed_heads_are_read_in_place() -> Result<()> {
    let device = own_gpu();
    let backend = device.as_rocm_device()?;
    let heads = |heads, length| -> Result<Tensor> {
        let stored = noise(1, DType::BF16, &[1, length + 3, heads, 64])?.to_device(&device)?;
        Ok(stored.narrow(1, 3, length)?.transpose(1, 2)?)
    };
    // Decoding splits the keys, and takes a second launch to merge.
    for (queries, keys, launches) in [(40, 40, 1), (1, 512, 2)] {
        let (q, k) = (heads(4, queries)?, heads(2, keys)?);
        let before = backend.counters().launches;
        sdpa(&q, &k, &k, None, true, 0.125, 1.)?;
        assert_eq!(backend.counters().launches - before, launches);
    }
    Ok(())
}

#[test]
fn empty_dimensions() -> Result<()> {
    for (batch, queries, keys) in [(0, 3, 3), (2, 0, 3), (2, 3, 0)] {
        let ones = |length| Tensor::ones((batch, 2, length, 8), DType::F16, gpu());
        let got = sdpa(
            &ones(queries)?,
            &ones(keys)?,
            &ones(keys)?,
            None,
            true,
            1.,
            1.,
        )?;
        assert_eq!(got.dims(), [batch, 2, queries, 8]);
        assert_eq!(got.ne(0.)?.sum_all()?.to_scalar::<u8>()?, 0);
    }
    Ok(())
}
