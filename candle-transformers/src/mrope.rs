//! Qwen3-VL's positions. A word has one, and a patch of an image has a time, a row and a column.
//! A head's frequencies take those three in turn.

use candle::{bail, Context, Device, Result, Tensor};
use std::ops::Range;

/// How many frequencies take the time, the row and the column, in every published model.
pub(crate) const SECTIONS: [usize; 3] = [24, 20, 20];

/// The tokens of one image, or of one frame of a video.
pub(crate) struct Picture {
    sequence: usize,
    tokens: Range<usize>,
    width: usize,
}

/// `spans` has each sequence's runs of placeholders, and `grids` the frames, rows and columns of
/// the patches that fill them.
pub(crate) fn pictures(
    spans: &[Vec<(usize, usize)>],
    grids: Option<&Tensor>,
    merge: usize,
) -> Result<Vec<Picture>> {
    let Some(grids) = grids else {
        return Ok(Vec::new());
    };
    let grids = grids.to_vec2::<u32>()?;
    let mut frames = grids.iter().flat_map(|grid| {
        let side = |axis: usize| grid.get(axis).map_or(0, |&count| count as usize);
        std::iter::repeat_n((side(1) / merge, side(2) / merge), side(0))
    });
    let mut pictures = Vec::new();
    for (sequence, spans) in spans.iter().enumerate() {
        for &(mut start, end) in spans {
            while start < end {
                let (height, width) = frames
                    .next()
                    .context("there are more placeholders than patches")?;
                let tokens = start..start + height * width;
                if tokens.is_empty() || tokens.end > end {
                    bail!(
                        "the placeholders {start}..{end} do not fit a grid of {height} by {width}"
                    )
                }
                start = tokens.end;
                pictures.push(Picture {
                    sequence,
                    tokens,
                    width,
                });
            }
        }
    }
    Ok(pictures)
}

/// For each sequence, how far its positions have fallen behind its tokens. A picture takes only as
/// many positions as its longer side.
#[derive(Default)]
pub(crate) struct Lags(Vec<usize>);

impl Lags {
    /// The position of each sequence, token and frequency.
    pub fn positions(
        &mut self,
        offsets: &[usize],
        (length, frequencies): (usize, usize),
        pictures: &[Picture],
        device: &Device,
    ) -> Result<Tensor> {
        self.0.resize(offsets.len(), 0);
        let axis = |frequency: usize| {
            Some(frequency % 3)
                .filter(|&axis| frequency < 3 * SECTIONS[axis])
                .unwrap_or(0)
        };
        let mut positions = Vec::new();
        for (sequence, (&offset, lag)) in offsets.iter().zip(&mut self.0).enumerate() {
            let (mut token, mut next) = (0, offset.saturating_sub(*lag));
            while token < length {
                let picture = pictures
                    .iter()
                    .find(|p| p.sequence == sequence && p.tokens.start == token);
                // A word is a picture of one patch.
                let (count, width) = picture.map_or((1, 1), |p| (p.tokens.len(), p.width));
                for patch in 0..count {
                    let place = [0, patch / width, patch % width];
                    positions.extend((0..frequencies).map(|f| (next + place[axis(f)]) as u32));
                }
                token += count;
                next += width.max(count / width);
            }
            *lag = offset + length - next;
        }
        Tensor::from_vec(positions, (offsets.len(), length, frequencies), device)
    }
}
