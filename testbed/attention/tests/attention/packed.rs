//! Sequences of different lengths, end to end or in pages: the six `varlen` functions.

use anyhow::{ensure, Result};
use candle::{DType, Tensor};
use candle_flash_attn::*;
use rand::seq::SliceRandom;
use test_support::attention::draw::{slopes, DTYPES, HEAD_SIZES};
use test_support::attention::reference::Rules;
use test_support::{for_all, gpu, pairs, Case};

/// One side of a batch. Its first and last rows may belong to no sequence.
struct Packing {
    starts: Vec<usize>,
    total: usize,
}

impl Packing {
    fn draw(case: &mut Case, count: usize, longest: usize) -> Self {
        let mut starts = vec![case.pick(&[0, 0, 3])];
        for index in 0..count {
            let edge = case.edge(longest);
            starts.push(starts[index] + case.pick(&[0, edge, edge, edge, longest]));
        }
        case.note(format!("starts {starts:?}"));
        let total = (starts[count] + case.pick(&[0, 2])).max(1);
        Self { starts, total }
    }

    fn length(&self, index: usize) -> usize {
        self.starts[index + 1] - self.starts[index]
    }

    fn longest(&self) -> usize {
        let lengths = (0..self.starts.len() - 1).map(|index| self.length(index));
        lengths.max().unwrap_or(0)
    }

    fn offsets(&self) -> Result<Tensor> {
        let starts = self.starts.iter().map(|&start| start as u32);
        Ok(Tensor::from_iter(starts, gpu())?)
    }

    /// As (head, position, size).
    fn sequence(&self, index: usize, packed: &Tensor) -> Result<Tensor> {
        let rows = packed.narrow(0, self.starts[index], self.length(index))?;
        Ok(rows.transpose(0, 1)?)
    }

    fn check_padding(&self, got: &Tensor) -> Result<()> {
        let sequences = self.starts[0]..self.starts[self.starts.len() - 1];
        for row in (0..self.total).filter(|row| !sequences.contains(row)) {
            let wrong = got.get(row)?.ne(0.)?.max_all()?.to_scalar::<u8>()?;
            ensure!(wrong == 0, "row {row} is in no sequence, but is not zero");
        }
        Ok(())
    }
}

/// Prompts, or a step of decoding.
fn packings(case: &mut Case, size: usize) -> (usize, Packing, Packing) {
    let count = case.between(1, 3);
    let (queries, keys) = case.pick(&[(1 + 2048 / size.max(32), 66), (1, 300)]);
    let of_q = Packing::draw(case, count, queries);
    (count, of_q, Packing::draw(case, count, keys))
}

#[test]
fn sequences_end_to_end() {
    for_all(
        &pairs(&DTYPES, &[0, 1, 2, 3, 4, 7]),
        2,
        |case, (dtype, set)| {
            let head_sizes = case.pick(&HEAD_SIZES);
            let (size, (heads, key_heads)) = (case.head_size(head_sizes), case.head_counts());
            let (count, of_q, of_k) = packings(case, size);
            let q = &case.heads(dtype, &[of_q.total, heads, size])?;
            let k = &case.heads(dtype, &[of_k.total, key_heads, size])?;
            let v = &case.heads(dtype, &[of_k.total, key_heads, size])?;
            let features = [1, 2, 4].map(|bit| set & bit != 0);
            let rules = case.rules(size, heads, features);

            let (scale, left, right) = (rules.scale, rules.left, rules.right);
            let (sq, sk, causal) = (&of_q.offsets()?, &of_k.offsets()?, right.is_some());
            let (mq, mk) = (of_q.longest(), of_k.longest());
            let got = match (features[0], slopes(&rules)?.as_ref(), rules.cap) {
                (false, None, None) => flash_attn_varlen(q, k, v, sq, sk, mq, mk, scale, causal),
                (true, None, None) => {
                    flash_attn_varlen_windowed(q, k, v, sq, sk, mq, mk, scale, left, right)
                }
                (false, Some(slopes), None) => {
                    flash_attn_varlen_alibi(q, k, v, slopes, sq, sk, mq, mk, scale, causal)
                }
                (true, Some(slopes), None) => flash_attn_varlen_alibi_windowed(
                    q, k, v, slopes, sq, sk, mq, mk, scale, left, right,
                ),
                (_, slopes, Some(cap)) => flash_attn_varlen_alibi_windowed_softcap(
                    q, k, v, slopes, sq, sk, mq, mk, scale, left, right, cap,
                ),
            }?;
            for index in 0..count {
                let [got, q] = [&got, q].map(|packed| of_q.sequence(index, packed));
                let [k, v] = [k, v].map(|packed| of_k.sequence(index, packed));
                rules.judge(&got?, [&q?, &k?, &v?], None)?;
            }
            of_q.check_padding(&got)
        },
    );
}

#[test]
fn shuffled_pages_and_prefix_ranges() {
    for_all(
        &pairs(&DTYPES, &HEAD_SIZES),
        3,
        |case, (dtype, head_sizes)| {
            let (size, (heads, key_heads)) = (case.head_size(head_sizes), case.head_counts());
            let (count, of_q, of_k) = packings(case, size);
            let page = case.pick(&[4, 16, 32, 96]);
            let used = |index| of_k.length(index).div_ceil(page);
            let mut free: Vec<_> = (0..=(0..count).map(used).sum::<usize>() as i32).collect();
            free.shuffle(&mut case.rng);
            let q = case.heads(dtype, &[of_q.total, heads, size])?;
            let k = case.heads(dtype, &[free.len(), page, key_heads, size])?;
            let v = case.heads(dtype, &[free.len(), page, key_heads, size])?;
            // Entries past a sequence's end are not pages, and must not be followed.
            let mut table = vec![vec![-1; of_k.longest() / page + 1]; count];
            for (index, row) in table.iter_mut().enumerate() {
                row[..used(index)].fill_with(|| free.pop().unwrap());
            }
            let table = Tensor::new(table, gpu())?;

            let range_count = case.between(0, 2);
            let ranges: Vec<_> = (0..count * range_count)
                .map(|_| [0, 20].map(|lead| lead + case.between(0, of_k.longest()) as i32 - 10))
                .collect();
            case.note(format!("ranges {ranges:?}"));
            let on_gpu = Tensor::from_slice(ranges.as_flattened(), (count, range_count, 2), gpu())?;
            let capped = case.one_in(3);
            let rules = case.rules(size, heads, [true, false, capped]);
            let got = flash_attn_varlen_paged_windowed(
                &q,
                &k,
                &v,
                &of_q.offsets()?,
                &of_k.offsets()?,
                &table,
                Some(&on_gpu),
                of_q.longest(),
                of_k.longest(),
                rules.scale,
                rules.left,
                rules.right,
                page,
                rules.cap,
            )?;

            for index in 0..count {
                let pages = table.get(index)?.maximum(0)?.to_dtype(DType::U32)?;
                let [k, v] = [&k, &v].map(|pool| {
                    let rows = pool.index_select(&pages, 0)?.flatten_to(1)?;
                    rows.narrow(0, 0, of_k.length(index))?.transpose(0, 1)
                });
                let [got, q] = [&got, &q].map(|packed| of_q.sequence(index, packed));
                let rules = Rules {
                    ranges: ranges[index * range_count..][..range_count].to_vec(),
                    ..rules.clone()
                };
                rules.judge(&got?, [&q?, &k?, &v?], None)?;
            }
            of_q.check_padding(&got)
        },
    );
}
