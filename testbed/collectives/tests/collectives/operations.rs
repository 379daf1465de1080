//! Each collective against the CPU, in every type, on random views.

use crate::{alone, assert_error, connect, on_each, own};
use anyhow::{ensure, Context, Result};
use candle::rocm_backend::{Communicator, ReduceOp, ReduceOp::*};
use candle::{CpuStorage, DType, Device, Storage, Tensor, Var};
use test_support::{for_all, integer_range, pairs, Case, Values, ALL_FLOATS, DTYPES};

const OPS: [ReduceOp; 5] = [Sum, Prod, Max, Min, Avg];

/// For each rank, one of its own, with its own layout: on the CPU, and on its GPU.
fn operands(
    case: &mut Case,
    ranks: &[Communicator],
    dims: &[usize],
    values: impl Fn(&mut Case, usize) -> Result<Tensor>,
) -> Result<(Vec<Tensor>, Vec<Tensor>)> {
    case.note(format!("{} ranks, {dims:?}", ranks.len()));
    let draw = |rank: &Communicator| {
        let view = case.view(dims);
        let flat = values(case, view.flat_len())?;
        let on_gpu = view.of(&flat.to_device(rank.device())?)?;
        Ok((view.of(&flat)?.contiguous()?, on_gpu))
    };
    ranks.iter().map(draw).collect()
}

/// Whole numbers whose sums, products and means are exact at every step.
fn small(dtype: DType) -> impl Fn(&mut Case, usize) -> Result<Tensor> {
    let is_signed = !dtype.is_int() || integer_range(dtype).0 < 0;
    move |case, count| {
        let low = if is_signed { -3. } else { 0. };
        let values = (0..count).map(|_| (case.between(0, 6) as f64 + low).min(3.));
        Ok(Tensor::from_iter(values, &Device::Cpu)?.to_dtype(dtype)?)
    }
}

fn any(dtype: DType) -> impl Fn(&mut Case, usize) -> Result<Tensor> {
    move |case, count| case.values(dtype, count, Values::Extreme)
}

fn dims(case: &mut Case) -> Vec<usize> {
    let rank = case.between(1, 3);
    let mut dims = Vec::from_iter((0..rank).map(|_| case.between(1, 5)));
    dims[case.between(0, rank - 1)] = case.pick(&[1, 3, 7, 64, 257, 1031]);
    dims
}

fn reduced(all: &[Tensor], op: ReduceOp) -> Result<Tensor> {
    let wide = all.iter().map(|tensor| tensor.to_dtype(DType::F64));
    let combine = |a: candle::Result<Tensor>, b: candle::Result<Tensor>| match op {
        Prod => a? * b?,
        Max => a?.maximum(&b?),
        Min => a?.minimum(&b?),
        _ => a? + b?,
    };
    let divisor = if op == Avg { all.len() } else { 1 };
    let result = (wide.reduce(combine).unwrap()? / divisor as f64)?;
    Ok(result.to_dtype(all[0].dtype())?)
}

fn same(found: &Tensor, expected: &Tensor) -> Result<()> {
    let kinds = [found, expected].map(|tensor| (tensor.dtype(), tensor.dims()));
    ensure!(kinds[0] == kinds[1], "{kinds:?}");
    let elements = |tensor: &Tensor| {
        let flat = tensor.to_device(&Device::Cpu)?.flatten_all()?;
        if flat.elem_count() == 0 {
            return Ok(Vec::new());
        }
        if flat.dtype().is_int() {
            return flat.to_dtype(DType::I64)?.to_vec1::<i64>();
        }
        let bits = |value: f64| match value.is_nan() {
            true => -1,
            // The sign of a zero product depends on the order of the ranks.
            false => (value + 0.).to_bits() as i64,
        };
        let values = flat.to_dtype(DType::F64)?.to_vec1()?;
        Ok(values.into_iter().map(bits).collect())
    };
    let (ours, right) = (elements(found)?, elements(expected)?);
    for (at, (ours, right)) in ours.iter().zip(right).enumerate() {
        ensure!(*ours == right, "element {at} is {ours:#x}, not {right:#x}");
    }
    Ok(())
}

/// `call` gives a rank's result and what it should be. The inputs must stay as they were.
fn agree(
    ranks: &[Communicator],
    (cpu, gpu): &(Vec<Tensor>, Vec<Tensor>),
    call: impl Fn(&Communicator, &Tensor) -> Result<(Tensor, Tensor)> + Sync,
) -> Result<()> {
    let outcomes = on_each(ranks, |rank| {
        let (found, expected) = call(rank, &gpu[rank.rank()])?;
        same(&found, &expected).with_context(|| format!("on rank {}", rank.rank()))?;
        same(&gpu[rank.rank()], &cpu[rank.rank()]).context("the input")
    });
    outcomes.into_iter().collect()
}

/// With exact allocations, so that the simulator sees an access beyond a tensor.
fn on_two_and_four(test: impl Fn(&[Communicator])) {
    let _alone = alone();
    for ranks in [2, 4].into_iter().map(connect) {
        let gpus = ranks.iter().map(|it| it.device().as_rocm_device().unwrap());
        gpus.for_each(|gpu| gpu.set_exact_allocation(true));
        test(&ranks);
    }
}

#[test]
fn all_reduce() {
    on_two_and_four(|ranks| {
        for_all(&pairs(&DTYPES, &OPS), 2, |case, (dtype, op)| {
            let dims = dims(case);
            let all = operands(case, ranks, &dims, small(dtype))?;
            let expected = reduced(&all.0, op)?;
            agree(ranks, &all, |rank, x| {
                Ok((rank.all_reduce(x, op)?, expected.clone()))
            })
        })
    });
}

#[test]
fn reduce_scatter() {
    on_two_and_four(|ranks| {
        for_all(&pairs(&DTYPES, &OPS), 2, |case, (dtype, op)| {
            let mut dims = dims(case);
            let dim = case.between(0, dims.len() - 1);
            dims[dim] *= ranks.len();
            let all = operands(case, ranks, &dims, small(dtype))?;
            let parts = reduced(&all.0, op)?.chunk(ranks.len(), dim)?;
            agree(ranks, &all, |rank, x| {
                Ok((rank.reduce_scatter(x, dim, op)?, parts[rank.rank()].clone()))
            })
        })
    });
}

#[test]
fn all_gather_and_broadcast() {
    on_two_and_four(|ranks| {
        for_all(&DTYPES, 4, |case, dtype| {
            let dims = dims(case);
            let dim = case.between(0, dims.len() - 1);
            let root = case.between(0, ranks.len() - 1);
            let all = operands(case, ranks, &dims, any(dtype))?;
            agree(ranks, &all, |rank, x| {
                Ok((rank.all_gather(x, dim)?, Tensor::cat(&all.0, dim)?))
            })?;
            agree(ranks, &all, |rank, x| {
                Ok((rank.broadcast(x, root)?, all.0[root].clone()))
            })
        })
    });
}

#[test]
fn send_and_receive() {
    on_two_and_four(|ranks| {
        for_all(&DTYPES, 4, |case, dtype| {
            let (dims, count) = (dims(case), ranks.len());
            let (all, step) = (
                operands(case, ranks, &dims, any(dtype))?,
                case.between(0, count - 1),
            );
            agree(ranks, &all, |rank, x| {
                let [to, from] = [step, count - step].map(|it| (rank.rank() + it) % count);
                Ok((rank.send_recv(x, to, from)?, all.0[from].clone()))
            })?;
            // Down a pipeline.
            agree(ranks, &all, |rank, x| {
                let x = match rank.rank() {
                    0 => x.clone(),
                    own => rank.recv(x.shape(), dtype, own - 1)?,
                };
                if rank.rank() + 1 < count {
                    rank.send(&x, rank.rank() + 1)?;
                }
                Ok((x, all.0[0].clone()))
            })
        })
    });
}

/// Those beyond RCCL's buffers take several rounds, by another protocol.
#[test]
fn empty_scalar_and_large_tensors() {
    let shapes: [&[usize]; 4] = [&[0], &[4, 0, 3], &[4, 40_001], &[4, 700_001]];
    on_two_and_four(|ranks| {
        let count = ranks.len();
        for_all(
            &pairs(&shapes, &[DType::BF16, DType::F32]),
            1,
            |case, it| {
                let all = operands(case, ranks, it.0, small(it.1))?;
                let total = reduced(&all.0, Sum)?;
                agree(ranks, &all, |rank, x| {
                    let part = rank.reduce_scatter(x, 0, Sum)?;
                    same(&rank.all_gather(&part, 0)?, &total)?;
                    same(&rank.broadcast(x, 1)?, &all.0[1])?;
                    let (next, last) =
                        ((rank.rank() + 1) % count, (rank.rank() + count - 1) % count);
                    same(&rank.send_recv(x, next, last)?, &all.0[last])?;
                    Ok((rank.all_reduce(x, Sum)?, total.clone()))
                })
            },
        );
        on_each(ranks, |rank| {
            let scalar = Tensor::new(i64::MAX - rank.rank() as i64, rank.device()).unwrap();
            let least = rank.all_reduce(&scalar, Min).unwrap().to_scalar::<i64>();
            assert_eq!(least.unwrap(), i64::MAX - (count as i64 - 1));
        });
    });
}

#[test]
fn a_nan_on_any_rank_is_in_the_result_and_a_mean_does_not_overflow() {
    let _alone = alone();
    on_each(&connect(2), |rank| {
        let check = |values: [[f64; 4]; 2], dtype, op, expected: [f64; 4]| {
            let [own, expected] = [values[rank.rank()], expected]
                .map(|it| Tensor::new(&it, &Device::Cpu)?.to_dtype(dtype));
            let (own, expected) = (own?.to_device(rank.device())?, expected?);
            same(&rank.all_reduce(&own, op)?, &expected)?;
            same(&rank.all_reduce(&own.get(1)?, op)?, &expected.get(1)?)?;
            let part = expected.narrow(0, 2 * rank.rank(), 2)?;
            same(&rank.reduce_scatter(&own, 0, op)?, &part)
        };
        const NAN: f64 = f64::NAN;
        for dtype in ALL_FLOATS {
            let values = [[NAN, 1., NAN, -2.], [1., NAN, NAN, 3.]];
            for (op, last) in OPS.into_iter().zip([1., -6., 3., -2., 0.5]) {
                check(values, dtype, op, [NAN, NAN, NAN, last]).unwrap();
            }
        }
        for dtype in [DType::U8, DType::I16, DType::U32, DType::I32] {
            let (least, most) = integer_range(dtype);
            let ends = [least, most, most - 1, least + 1].map(|end| end as f64);
            check([ends; 2], dtype, Avg, ends).unwrap();
        }
        let large = [60000., -60000., 65504., 1.];
        check([large; 2], DType::F16, Avg, large).unwrap();
    });
}

#[test]
fn a_type_that_is_only_stored_is_moved_and_not_reduced() {
    let _alone = alone();
    on_each(&connect(2), |rank| {
        let bytes = [rank.rank() as u8, 200];
        let x = Tensor::from_raw_buffer(&bytes, DType::F8E8M0, &[2], rank.device()).unwrap();
        assert_error(rank.all_reduce(&x, Sum), "unsupported dtype F8E8M0");
        let all = rank.all_gather(&x, 0).unwrap();
        let all = all.to_device(&Device::Cpu).unwrap();
        let (storage, _) = all.storage_and_layout();
        assert!(
            matches!(&*storage, Storage::Cpu(CpuStorage::F8E8M0(it)) if it == &[0, 200, 1, 200])
        );
    });
}

#[test]
fn one_rank_gets_its_own_tensor() -> Result<()> {
    let _alone = alone();
    let rank = connect(1).remove(0);
    let x = own(&rank);
    same(&rank.all_reduce(&x, Avg)?, &x)?;
    same(&rank.reduce_scatter(&x, 0, Sum)?, &x)?;
    same(&rank.all_gather(&x, 0)?, &x)?;
    same(&rank.broadcast(&x, 0)?, &x)
}

#[test]
fn a_cache_that_grows_in_place_is_sent_whole() {
    let _alone = alone();
    on_each(&connect(2), |rank| {
        let grown = |device: &Device| {
            let row = |at| Tensor::full(at as f32, (1, 3, 1, 8), device).unwrap();
            (1..40).fold(row(0), |cache, at| {
                Tensor::cat(&[cache, row(at)], 2).unwrap()
            })
        };
        let found = rank.all_reduce(&grown(rank.device()), Sum).unwrap();
        same(&found, &(grown(&Device::Cpu) * 2.).unwrap()).unwrap();
    });
}

#[test]
fn a_gradient_is_refused_and_not_dropped() {
    let _alone = alone();
    on_each(&connect(2), |rank| {
        let x = Var::from_tensor(&own(rank)).unwrap();
        let loss = (rank.all_reduce(&x, Sum).unwrap() + &*x).unwrap();
        assert_error(loss.sum_all().unwrap().backward(), "all_reduce");
    });
}
