//! Random attention problems.

use super::reference::Rules;
use crate::{gpu, Case};
use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use rand::Rng;

pub const DTYPES: [DType; 3] = [DType::F16, DType::BF16, DType::F32];
/// The head sizes that each kernel takes.
pub const HEAD_SIZES: [[usize; 2]; 5] = [[8, 32], [40, 64], [72, 128], [136, 256], [264, 512]];
/// Both sides of every edge of a step, tile, block or split.
#[rustfmt::skip]
pub const EDGES: [usize; 23] = [
    1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257,
];

/// Values within ±2 on the CPU. Halves get multiples of 1/64, which are never subnormal.
pub fn noise(seed: u32, dtype: DType, dims: &[usize]) -> Result<Tensor> {
    let dropped = if dtype == DType::F32 { 8 } else { 24 };
    let mut state = seed;
    let values = (0..dims.iter().product()).map(|_: usize| {
        state = state.wrapping_mul(1664525).wrapping_add(1013904223);
        (state as i32 >> dropped << dropped) as f32 / (1 << 30) as f32
    });
    let flat = Tensor::from_iter(values, &Device::Cpu)?;
    Ok(flat.to_dtype(dtype)?.reshape(dims)?)
}

impl Case {
    /// Any view, on the GPU.
    pub fn heads(&mut self, dtype: DType, dims: &[usize]) -> Result<Tensor> {
        self.view_of(dims, |seed, count| noise(seed, dtype, &[count]))
    }

    pub fn view_of(
        &mut self,
        dims: &[usize],
        flat: impl Fn(u32, usize) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let view = self.view(dims);
        let tensor = view.of(&flat(self.rng.random(), view.flat_len())?.to_device(gpu())?)?;
        self.note(format!("{:?} {:?}", tensor.dtype(), tensor.layout()));
        Ok(tensor)
    }

    pub fn head_size(&mut self, [least, most]: [usize; 2]) -> usize {
        let any = 8 * self.between(least / 8, most / 8);
        self.pick(&[any, most])
    }

    /// At most `most`.
    pub fn edge(&mut self, most: usize) -> usize {
        self.pick(&EDGES[..EDGES.partition_point(|&edge| edge <= most.max(1))])
    }

    /// Query heads, and key heads.
    pub fn head_counts(&mut self) -> (usize, usize) {
        self.pick(&[(1, 1), (2, 2), (2, 1), (3, 1), (4, 2), (5, 1)])
    }

    /// With only the features that are asked for.
    pub fn rules(&mut self, size: usize, heads: usize, [window, slopes, cap]: [bool; 3]) -> Rules {
        let scale = self.pick(&[1., 1., 1., 1., 4., -1., 0.]) / (size as f32).sqrt();
        let mut rules = Rules::plain(scale, self.one_in(2));
        if window {
            [rules.left, rules.right] = [0; 2].map(|_| {
                let edge = self.edge(129);
                self.pick(&[None, Some(0), Some(edge), Some(edge), Some(usize::MAX)])
            });
        }
        let slope = |_| self.rng.random_range(0.0..0.5);
        rules.slopes = slopes.then(|| (0..heads).map(slope).collect());
        rules.cap = cap.then(|| self.pick(&[0.5, 2., 50., 1e9]));
        self.note(format!("{rules:?}"));
        rules
    }
}

/// Strided, and at an offset.
pub fn slopes(rules: &Rules) -> Result<Option<Tensor>> {
    let Some(slopes) = &rules.slopes else {
        return Ok(None);
    };
    let pairs: Vec<_> = slopes.iter().map(|&slope| vec![f32::NAN, slope]).collect();
    Ok(Some(Tensor::new(pairs, gpu())?.t()?.get(1)?))
}
