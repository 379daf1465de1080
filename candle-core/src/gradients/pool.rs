//! The gradients of pooling. Windows may overlap, or leave gaps.

use super::elementwise::zeros_for;
use crate::composite::{widened, window_ids};
use crate::{Result, Tensor};

type Pair = (usize, usize);

/// An image's windows, laid side by side.
struct Windows<'a> {
    image: &'a Tensor,
    size: [usize; 2],
    stride: [usize; 2],
}

impl<'a> Windows<'a> {
    fn new(image: &'a Tensor, size: Pair, stride: Pair) -> Self {
        let (size, stride) = (size.into(), stride.into());
        Self {
            image,
            size,
            stride,
        }
    }

    fn ids(&self, axis: usize) -> Result<Tensor> {
        window_ids(self.image, 2 + axis, self.size[axis], self.stride[axis])
    }

    fn taken(&self) -> Result<Tensor> {
        let image = self.image.detach().contiguous()?;
        (image.index_select(&self.ids(0)?, 2)?).index_select(&self.ids(1)?, 3)
    }

    /// Gives each element of `pooled` to its whole window.
    fn spread(&self, pooled: &Tensor) -> Result<Tensor> {
        let ((n, c, h, w), [rows, columns]) = (pooled.dims4()?, self.size);
        let windows = pooled.reshape((n * c, h, 1, w, 1))?;
        let windows = windows.broadcast_as((n * c, h, rows, w, columns))?;
        windows.reshape((n, c, h * rows, w * columns))
    }

    /// Adds each window to its place in an image of zeros.
    fn put_back(&self, windows: &Tensor) -> Result<Tensor> {
        (0..2).try_fold(windows.clone(), |windows, axis| {
            let (dim, mut dims) = (2 + axis, windows.dims().to_vec());
            let taken = std::mem::replace(&mut dims[dim], self.image.dim(dim)?);
            if self.size[axis] == self.stride[axis] {
                return windows.pad_with_zeros(dim, 0, dims[dim] - taken);
            }
            widened(&windows, |windows| {
                let zeros = Tensor::zeros(dims, windows.dtype(), windows.device())?;
                zeros.index_add(&self.ids(axis)?, &windows.contiguous()?, dim)
            })
        })
    }
}

pub(crate) fn avg_pool2d(x: &Tensor, grad: &Tensor, size: Pair, stride: Pair) -> Result<Tensor> {
    let windows = Windows::new(x, size, stride);
    windows.put_back(&windows.spread(&(grad / (size.0 * size.1) as f64)?)?)
}

/// All of a window's gradient goes to the first of its largest elements.
pub(crate) fn max_pool2d(x: &Tensor, grad: &Tensor, size: Pair, stride: Pair) -> Result<Tensor> {
    if grad.elem_count() == 0 {
        return x.zeros_like();
    }
    #[cfg(feature = "rocm")]
    if crate::rocm_backend::gradients::suits(x) {
        return crate::rocm_backend::gradients::max_pool2d([x, grad], size, stride);
    }
    let ((n, c, h, w), (rows, columns)) = (grad.dims4()?, size);
    let windows = Windows::new(x, size, stride);
    let taken = windows.taken()?.reshape((n * c, h, rows, w, columns))?;
    let winners = taken.transpose(2, 3)?.flatten_from(3)?.argmax(3)?;
    let places = Tensor::arange(0, (rows * columns) as u32, x.device())?;
    let wins = (winners.reshape((n * c, h, 1, w, 1))?)
        .broadcast_eq(&places.reshape((rows, 1, columns))?)?;
    let spread = windows.spread(grad)?;
    let won = (wins.reshape(spread.shape())?).where_cond(&spread, &zeros_for(&spread)?)?;
    windows.put_back(&won)
}
