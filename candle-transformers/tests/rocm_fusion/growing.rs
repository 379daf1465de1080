//! Tensors that grow by `cat` share memory, and nobody can tell.

use crate::{device, launches, random, values};
use anyhow::{ensure, Result};
use candle_core::{DType, Device, IndexOp, Tensor};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use test_support::for_all;

/// Of (batch, head, position, element).
const TIME: usize = 2;

fn extended(cache: &Tensor, rng: &mut StdRng, count: usize) -> Result<Tensor> {
    let (batch, heads, _, size) = cache.dims4()?;
    let new = random(
        rng,
        &[batch, heads, count, size],
        cache.dtype(),
        cache.device(),
    )?;
    Ok(Tensor::cat(&[cache, &new], TIME)?)
}

/// A cache of `length` positions that has room for more.
fn growing(rng: &mut StdRng, length: usize, device: &Device) -> Result<Tensor> {
    let prompt = random(rng, &[1, 2, length - 2, 8], DType::F32, device)?;
    extended(&extended(&prompt, rng, 1)?, rng, 1)
}

/// All that is seen of caches that are extended, forked, cut, read and overwritten at random.
fn history(seed: u64, dims: [usize; 4], device: &Device) -> Result<Vec<Vec<f64>>> {
    let rng = &mut StdRng::seed_from_u64(seed);
    let dtype = [DType::F32, DType::F16][rng.random_range(0..2)];
    let (mut caches, mut seen) = (vec![random(rng, &dims, dtype, device)?], Vec::new());
    for _ in 0..120 {
        let at = caches.len() - 1 - rng.random_range(0..12usize).saturating_sub(8) % caches.len();
        let (cache, length) = (caches[at].clone(), caches[at].dim(TIME)?);
        let next = match rng.random_range(0..32) {
            0 => cache.narrow(TIME, 0, length - 1)?,
            1..5 => cache.narrow(TIME, 1, length - 1)?.contiguous()?,
            5 => {
                cache.i((.., .., length / 2))?.zero_set()?;
                cache
            }
            6 => {
                let part = cache.narrow(TIME, 1, length - 1)?;
                part.slice_scatter0(&part.narrow(0, 0, 1)?.neg()?, 0)?
            }
            7 => {
                seen.push(values(&cache)?);
                cache
            }
            8 => {
                seen.push(values(&cache.flatten_all()?.neg()?)?);
                cache
            }
            9..12 => {
                seen.push(values(&Tensor::cat(&[&cache, &cache], TIME)?.max(3)?)?);
                cache
            }
            12 => extended(
                &cache.transpose(0, TIME)?.contiguous()?.transpose(0, TIME)?,
                rng,
                1,
            )?,
            13 => extended(&cache, rng, 3)?,
            _ => extended(&cache, rng, 1)?,
        };
        caches.push(next);
        if caches.len() > 6 {
            seen.push(values(&caches.remove(rng.random_range(0..3)).abs()?)?);
        }
    }
    seen.into_iter()
        .map(Ok)
        .chain(caches.iter().map(values))
        .collect()
}

#[test]
fn every_tensor_holds_what_it_would_on_the_cpu() {
    let variants = [
        ([1, 1, 30, 8], true),
        ([2, 3, 40, 8], true),
        ([1, 2, 25, 3], true),
        ([1, 2, 30, 8], false),
    ];
    for_all(&variants, 2, |case, (dims, fuses)| {
        let seed = case.rng.random();
        let (got, wanted) = (
            history(seed, dims, &device(fuses))?,
            history(seed, dims, &Device::Cpu)?,
        );
        let wrong = got
            .iter()
            .zip(&wanted)
            .position(|(got, wanted)| got != wanted);
        ensure!(wrong.is_none(), "reading {wrong:?} differs");
        Ok(())
    });
}

#[test]
fn only_the_new_position_is_copied_and_a_window_slides_for_nothing() -> Result<()> {
    // Without fusion, each copy is a launch.
    let (rng, device) = (&mut StdRng::seed_from_u64(0), device(false));
    let mut cache = growing(rng, 80, &device)?;
    let before = launches(&device);
    for _ in 0..10 {
        cache = extended(&cache, rng, 1)?
            .narrow(TIME, 1, 80)?
            .contiguous()?;
    }
    assert_eq!(launches(&device) - before, 10);
    // Its spare room of an eighth is used up.
    extended(&cache, rng, 1)?;
    assert_eq!(launches(&device) - before, 12);
    Ok(())
}

#[test]
fn a_request_that_fails_does_not_spoil_the_prefix_that_it_extended() -> Result<()> {
    let (rng, device) = (&mut StdRng::seed_from_u64(0), device(true));
    let prefix = growing(rng, 40, &device)?;
    let expected = values(&prefix.neg()?)?;
    let table = random(rng, &[1, 2, 4, 8], DType::F32, &device)?;
    let failed = Tensor::cat(
        &[
            &prefix,
            &table.index_select(&Tensor::new(&[9u32], &device)?, TIME)?,
        ],
        TIME,
    )?;
    let other = extended(&prefix, rng, 1)?;
    let message = values(&extended(&failed, rng, 1)?.neg()?)
        .unwrap_err()
        .to_string();
    assert!(message.contains("index-select"), "{message}");
    assert_eq!(values(&other.narrow(TIME, 0, 40)?.neg()?)?, expected);
    assert_eq!(values(&prefix.neg()?)?, expected);
    Ok(())
}

#[test]
fn threads_that_extend_one_prefix_each_get_their_own() -> Result<()> {
    let run = |device: Device| -> Result<Vec<_>> {
        let prefix = &growing(&mut StdRng::seed_from_u64(0), 64, &device)?;
        let request = move |seed| {
            let rng = &mut StdRng::seed_from_u64(seed);
            let cache = (0..4).try_fold(prefix.clone(), |cache, _| extended(&cache, rng, 1))?;
            Ok([values(prefix)?, values(&cache)?])
        };
        std::thread::scope(|scope| {
            let threads = [1, 2, 3, 4].map(|seed| scope.spawn(move || request(seed)));
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap())
                .collect()
        })
    };
    assert_eq!(run(device(true))?, run(Device::Cpu)?);
    Ok(())
}
