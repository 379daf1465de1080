//! What does not fit is an error that names the argument.

use anyhow::Result;
use candle::DType::{self, BF16, F16, F32, F64, I32, I64, U32};
use candle::{Device, Tensor};
use candle_flash_attn::*;
use candle_nn::ops::sdpa;
use test_support::{gpu, own_gpu};

#[track_caller]
fn assert_names<T: std::fmt::Debug>(result: candle::Result<T>, argument: &str) {
    let message = result.unwrap_err().to_string();
    let subject = message.lines().next().and_then(|l| l.split(": ").nth(1));
    let named = subject.is_some_and(|subject| subject.starts_with(argument));
    assert!(named, "not about {argument}: {message}");
}

fn zeros(dims: &[usize], dtype: DType) -> Tensor {
    Tensor::zeros(dims, dtype, gpu()).unwrap()
}

fn on_cpu(tensor: &Tensor) -> Tensor {
    tensor.to_device(&Device::Cpu).unwrap()
}

#[test]
fn heads_that_do_not_fit() {
    let good = zeros(&[2, 4, 4, 16], F16);
    for (position, bad) in [
        (0, zeros(&[4, 4, 16], F16)),
        (0, zeros(&[2, 4, 4, 16], F64)),
        (0, zeros(&[2, 4, 4, 12], F16)),
        (0, zeros(&[2, 4, 4, 520], F16)),
        (0, zeros(&[2, 4, 4, 0], F16)),
        (1, zeros(&[2, 4, 4, 16], BF16)),
        (1, zeros(&[2, 4, 4, 24], F16)),
        (1, on_cpu(&good)),
        (2, zeros(&[2, 4, 4, 16], F32)),
        (2, zeros(&[2, 4, 5, 16], F16)),
        (2, zeros(&[1, 2, 4, 4, 16], F16)),
        (2, on_cpu(&good)),
    ] {
        let mut inputs = [&good; 3];
        inputs[position] = &bad;
        let ([q, k, v], name) = (inputs, ["`q`", "`k`", "`v`"][position]);
        assert_names(flash_attn(q, k, v, 1., false), name);
        assert_names(sdpa(q, k, v, None, false, 1., 1.), name);
    }
    for dims in [[1, 4, 4, 16], [2, 3, 3, 16], [2, 0, 0, 16]] {
        let bad = zeros(&dims, F16);
        assert_names(flash_attn(&good, &bad, &bad, 1., false), "`k`");
        assert_names(sdpa(&good, &bad, &bad, None, false, 1., 1.), "`k`");
    }
}

#[test]
fn masks_slopes_and_numbers_that_do_not_fit() {
    let x = &zeros(&[2, 4, 4, 16], F16);
    for mask in [
        zeros(&[4, 5], F16),
        zeros(&[4], BF16),
        on_cpu(&zeros(&[4], F16)),
    ] {
        assert_names(sdpa(x, x, x, Some(&mask), false, 1., 1.), "`mask`");
    }
    let good = zeros(&[4], F32);
    for bad in [
        zeros(&[3], F32),
        zeros(&[4, 1], F32),
        zeros(&[4], F16),
        on_cpu(&good),
    ] {
        assert_names(flash_attn_alibi(x, x, x, &bad, 1., false), "`alibi_slopes`");
    }
    assert_names(flash_attn(x, x, x, f32::NAN, false), "the scale");
    assert_names(sdpa(x, x, x, None, false, 1., 0.), "the softcap");
}

/// Two sequences of 5 queries and 40 keys, in four pages.
#[derive(Clone)]
struct Paged {
    q: Tensor,
    pool: Tensor,
    /// seqlens_q, seqlens_k, block_table and mm_prefix_ranges.
    tables: [Tensor; 4],
    longest: usize,
    page_size: usize,
}

impl Paged {
    fn new(device: &Device) -> Result<Self> {
        Ok(Self {
            q: Tensor::ones((10, 2, 16), F16, device)?,
            pool: Tensor::ones((4, 32, 1, 16), F16, device)?,
            tables: [
                Tensor::new(&[0u32, 5, 10], device)?,
                Tensor::new(&[0u32, 40, 80], device)?,
                Tensor::new(&[[0u32, 1], [2, 3]], device)?,
                Tensor::new(&[[[i32::MIN, i32::MAX]]; 2], device)?,
            ],
            longest: 5,
            page_size: 32,
        })
    }

    fn with(&self, position: usize, table: Tensor) -> Self {
        let mut changed = self.clone();
        changed.tables[position] = table;
        changed
    }

    fn run(&self) -> candle::Result<Tensor> {
        let (q, kv, [sq, sk, pages, ranges]) = (&self.q, &self.pool, &self.tables);
        let (ranges, mq, size, causal) = (Some(ranges), self.longest, self.page_size, Some(0));
        flash_attn_varlen_paged_windowed(
            q, kv, kv, sq, sk, pages, ranges, mq, 40, 1., None, causal, size, None,
        )
    }
}

const TABLES: [&str; 4] = [
    "`seqlens_q`",
    "`seqlens_k`",
    "`block_table`",
    "`mm_prefix_ranges`",
];

#[test]
fn tables_that_do_not_fit() -> Result<()> {
    let good = Paged::new(gpu())?;
    for (position, (table, name)) in good.tables.iter().zip(TABLES).enumerate() {
        let (wrong_type, wrong_rank) = (table.to_dtype(I64)?, table.unsqueeze(0)?);
        for bad in [
            on_cpu(table),
            wrong_type,
            wrong_rank,
            table.narrow(0, 0, 1)?,
        ] {
            assert_names(good.with(position, bad).run(), name);
        }
    }
    assert_names(good.with(3, zeros(&[2, 1, 3], I32)).run(), TABLES[3]);
    for (stored, page_size) in [(32, 64), (30, 30), (0, 0)] {
        let bad = Paged {
            pool: zeros(&[4, stored, 1, 16], F16),
            page_size,
            ..good.clone()
        };
        assert_names(bad.run(), "`page_block_size`");
    }
    let (x, starts) = (&zeros(&[1, 4, 4, 16], F16), &zeros(&[2], U32));
    assert_names(
        flash_attn_varlen(x, x, x, starts, starts, 4, 4, 1., true),
        "`q`",
    );
    Ok(())
}

/// The simulator and compute-sanitizer would see an access outside the tensors.
#[test]
fn offsets_and_pages_out_of_range_fail_the_result() -> Result<()> {
    let device = own_gpu();
    let good = Paged::new(&device)?;
    let expect = |result: candle::Result<Tensor>, argument: &str| -> Result<()> {
        let got = result?;
        assert_names(device.synchronize(), argument);
        assert_names(got.max_all()?.to_device(&Device::Cpu), argument);
        device.synchronize()?;
        Ok(())
    };
    let (q, flat) = (&good.q, &good.pool.flatten_to(1)?);
    for wrong in [[0, 5, 129], [0, 5, 4], [0, 5, u32::MAX], [1 << 31; 3]] {
        let (wrong, right) = (&Tensor::new(&wrong, &device)?, &good.tables[0]);
        for (sq, sk, name) in [(wrong, right, TABLES[0]), (right, wrong, TABLES[1])] {
            // The larger bound on the keys splits them, where there are enough.
            for longest in [5, usize::MAX] {
                let got = flash_attn_varlen(q, flat, flat, sq, sk, longest, longest, 1., false);
                expect(got, name)?;
            }
        }
    }
    let too_long = Tensor::new(&[0u32, 65, 80], &device)?;
    expect(good.with(1, too_long).run(), TABLES[1])?;
    for page in [4, -1, i32::MAX] {
        let table = Tensor::new(&[[0, 1], [2, page]], &device)?;
        expect(good.with(2, table).run(), TABLES[2])?;
    }
    for longest in [0, 4] {
        let mut short = good.clone();
        short.longest = longest;
        expect(short.run(), "`max_seqlen_q`")?;
    }
    assert_eq!(good.run()?.ne(1.)?.max_all()?.to_scalar::<u8>()?, 0);
    Ok(())
}
