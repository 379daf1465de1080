//! Random numbers drawn on the device.

use anyhow::{ensure, Result};
use candle_core::{DType, Device, Tensor};
use rand::Rng;
use test_support::judge::{elements, refused};
use test_support::*;

/// Odd, because normal numbers are made in pairs.
const COUNT: usize = 20_001;

fn draw(device: &Device, dtype: DType, normal: bool) -> Result<Vec<f64>> {
    let like = Tensor::zeros(COUNT, dtype, device)?;
    let drawn = if normal {
        like.randn_like(3., 2.)?
    } else {
        like.rand_like(-1., 3.)?
    };
    ensure!(
        (drawn.dtype(), drawn.dims()) == (dtype, &[COUNT][..]),
        "got {drawn:?}"
    );
    elements(&drawn)
}

/// The mean of `terms`, each of standard deviation about `spread`, is within six errors.
fn expect_mean(what: &str, terms: impl Iterator<Item = f64>, want: f64, spread: f64) -> Result<()> {
    let mean = terms.sum::<f64>() / COUNT as f64;
    let allowed = 6. * spread / (COUNT as f64).sqrt();
    ensure!(
        (mean - want).abs() < allowed,
        "{what} is {mean}, expected {want}"
    );
    Ok(())
}

#[test]
fn distributions() {
    let device = own_gpu();
    for_all(
        &pairs(&ALL_FLOATS, &[false, true]),
        1,
        |case, (dtype, normal)| {
            device.set_seed(case.rng.random())?;
            let values = draw(&device, dtype, normal)?;
            let (mean, deviation, kurtosis, kurtosis_spread) = match normal {
                true => (3., 2., 3., 10.),
                false => (1., 4. / 12f64.sqrt(), 1.8, 2.4),
            };
            ensure!(
                normal || values.iter().all(|v| (-1.0..3.).contains(v)),
                "outside [-1, 3)"
            );
            let z: Vec<f64> = values.iter().map(|v| (v - mean) / deviation).collect();
            expect_mean("the mean", z.iter().copied(), 0., 1.)?;
            expect_mean("the variance", z.iter().map(|z| z * z), 1., 1.5)?;
            // Eight bits are too coarse for the tails.
            if dtype != DType::F8E4M3 {
                expect_mean(
                    "the kurtosis",
                    z.iter().map(|z| z.powi(4)),
                    kurtosis,
                    kurtosis_spread,
                )?;
            }
            [1, 2, 4, 256].into_iter().try_for_each(|lag| {
                let products = z.iter().zip(&z[lag..]).map(|(a, b)| a * b);
                expect_mean("a correlation", products, 0., 1.)
            })
        },
    );
}

#[test]
fn a_seed_fixes_the_sequence() {
    let device = own_gpu();
    for_all(&[false, true], 1, |case, normal| {
        let two_draws = |seed| -> Result<_> {
            device.set_seed(seed)?;
            ensure!(
                device.get_current_seed()? == seed,
                "the seed reads back differently"
            );
            Ok([
                draw(&device, DType::F32, normal)?,
                draw(&device, DType::F32, normal)?,
            ])
        };
        let seed: u64 = case.rng.random();
        let draws = two_draws(seed)?;
        ensure!(draws[0] != draws[1], "the second draw repeats the first");
        ensure!(
            draws == two_draws(seed)?,
            "the same seed gave other numbers"
        );
        ensure!(
            draws != two_draws(seed ^ (1 << 40))?,
            "the seed's high bits are ignored"
        );
        Ok(())
    });
}

/// Philox4x32-10's published output for a zero key and counter, of which f32 takes 24 bits.
#[test]
fn the_generator_is_philox() -> Result<()> {
    let device = own_gpu();
    device.set_seed(0)?;
    let words: [u32; 4] = [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8];
    let units = words.map(|word| f64::from(word >> 8) / f64::from(1 << 24));
    assert_eq!(
        elements::<f64>(&Tensor::rand(0f32, 1., 4, &device)?)?,
        units
    );
    Ok(())
}

/// The digests were recorded on a simulated gfx1100. Every other target is held to them.
#[test]
fn a_seed_gives_the_same_bits_on_every_target() -> Result<()> {
    let device = own_gpu();
    device.set_seed(0x0123_4567_89ab_cdef)?;
    let mix = |digest: u64, value: &f64| {
        (digest.rotate_left(23) ^ value.to_bits()).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    };
    let mut digests = Vec::new();
    for (dtype, normal) in pairs(&ALL_FLOATS, &[false, true]) {
        digests.push(draw(&device, dtype, normal)?.iter().fold(0, mix) >> 32);
    }
    let recorded = [
        3350817758, 2987675763, 1666824824, 2942480517, 1063623018, 3940912120, 246145161,
        3253669609, 3470911212, 1264109669,
    ];
    assert_eq!(digests, recorded);
    Ok(())
}

#[test]
fn integers_are_refused() {
    for_all(&INTEGERS, 1, |_, dtype| {
        let like = Tensor::zeros(3, dtype, gpu())?;
        refused(like.rand_like(0., 9.), "rand_uniform does not take")?;
        refused(like.randn_like(0., 1.), "rand_normal does not take")
    });
}
