//! The region of a buffer that an op reads or writes.

use crate::memory::Handle;
use crate::{Buffer, DType, Result};
use candle_kernels::hip::args::Address;
use smallvec::SmallVec;

/// Sizes or strides, on the stack for all usual ranks.
pub type Dims = SmallVec<[usize; 5]>;

/// Offset and strides count elements. `submit` checks that the view lies inside its buffer.
#[derive(Debug, PartialEq)]
pub struct View {
    pub(crate) buffer: Handle,
    pub dtype: DType,
    pub offset: usize,
    pub dims: Dims,
    pub strides: Dims,
}

/// The derived one would copy the sizes and strides one by one.
impl Clone for View {
    #[inline]
    fn clone(&self) -> Self {
        self.restrided(&self.dims, &self.strides)
    }
}

impl View {
    #[inline]
    pub fn new(
        buffer: &Buffer,
        dtype: DType,
        offset: usize,
        dims: &[usize],
        strides: &[usize],
    ) -> Self {
        let (dims, strides) = (Dims::from_slice(dims), Dims::from_slice(strides));
        Self {
            buffer: buffer.handle().clone(),
            dtype,
            offset,
            dims,
            strides,
        }
    }

    #[inline]
    pub fn contiguous(buffer: &Buffer, dtype: DType, offset: usize, dims: &[usize]) -> Self {
        Self {
            buffer: buffer.handle().clone(),
            dtype,
            offset,
            dims: Dims::from_slice(dims),
            strides: row_major(dims),
        }
    }

    #[inline]
    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    /// Saturates, so that an absurd shape fails as too large and not as an overflow.
    #[inline]
    pub fn count(&self) -> usize {
        self.dims
            .iter()
            .fold(1, |count, &size| count.saturating_mul(size))
    }

    #[inline]
    pub fn is_contiguous(&self) -> bool {
        let mut expected = 1usize;
        let mut axes = self.dims.iter().zip(&self.strides).rev();
        let dense = axes.all(|(&size, &stride)| {
            let fits = size == 1 || stride == expected;
            expected = expected.saturating_mul(size);
            fits
        });
        dense || self.count() == 0
    }

    /// Inserts a dimension along which every element is the same.
    pub fn repeated(mut self, dim: usize, size: usize) -> Self {
        self.dims.insert(dim, size);
        self.strides.insert(dim, 0);
        self
    }

    pub fn narrowed(mut self, dim: usize, start: usize, size: usize) -> Self {
        self.offset += start * self.strides[dim];
        self.dims[dim] = size;
        self
    }

    pub fn transposed(mut self, first: usize, second: usize) -> Self {
        self.dims.swap(first, second);
        self.strides.swap(first, second);
        self
    }

    /// For a contiguous view.
    pub(crate) fn reshaped(&self, dims: &[usize]) -> Self {
        self.restrided(dims, &row_major(dims))
    }

    pub(crate) fn restrided(&self, dims: &[usize], strides: &[usize]) -> Self {
        let (dims, strides) = (Dims::from_slice(dims), Dims::from_slice(strides));
        Self {
            buffer: self.buffer.clone(),
            dtype: self.dtype,
            offset: self.offset,
            dims,
            strides,
        }
    }

    /// How far past the first element the last is.
    pub(crate) fn reach(&self) -> usize {
        let axes = self.dims.iter().zip(&self.strides);
        axes.map(|(size, stride)| size.saturating_sub(1).saturating_mul(*stride))
            .fold(0, usize::saturating_add)
    }

    /// Whether it is all of its buffer, in order.
    pub(crate) fn is_whole(&self) -> bool {
        let mut axes = self.dims.iter().zip(&self.strides[..]).rev();
        let count = axes.try_fold(1usize, |inner, (&size, &stride)| {
            (size == 1 || stride == inner).then(|| inner.saturating_mul(size))
        });
        self.offset == 0
            && match count {
                Some(count) => count.saturating_mul(self.dtype.size()) == self.buffer.bytes(),
                None => self.buffer.bytes() == 0 && self.count() == 0,
            }
    }

    pub(crate) fn is_inside_buffer(&self) -> bool {
        let mut axes = self.dims.iter().zip(&self.strides);
        let last = axes.try_fold(self.offset, |at, (&size, &stride)| {
            at.checked_add(size.saturating_sub(1).checked_mul(stride)?)
        });
        let end = last.and_then(|last| last.checked_add(1)?.checked_mul(self.dtype.size()));
        self.dims.len() == self.strides.len()
            && (end.is_some_and(|end| end <= self.buffer.bytes()) || self.count() == 0)
    }

    /// Of the first element. Gives the buffer its memory if it has none yet.
    pub(crate) fn address(&self) -> Result<Address> {
        Ok(Address(
            self.buffer.address()?.0 + (self.offset * self.dtype.size()) as u64,
        ))
    }

    /// Whether each run of the last dimension is made of whole, aligned packets of `packet`.
    /// Buffers are aligned to more than any packet.
    pub(crate) fn has_packed_rows(&self, packet: usize) -> bool {
        let mut axes = self.dims.iter().zip(&self.strides).rev();
        let whole = |n: usize| n.is_multiple_of(packet);
        axes.next()
            .is_some_and(|(&size, &stride)| whole(size) && stride == 1)
            && axes.all(|(&size, &stride)| size == 1 || whole(stride))
            && whole(self.offset)
    }

    /// The same for its type's packets.
    pub(crate) fn is_packed(&self) -> bool {
        self.has_packed_rows(self.dtype.vector_size())
    }
}

/// Null for an operand that an op does not have.
pub(crate) fn address_of(view: Option<&View>) -> Result<Address> {
    view.map_or(Ok(Address(0)), View::address)
}

#[inline]
fn row_major(dims: &[usize]) -> Dims {
    let (mut strides, mut inner) = (Dims::from_elem(0, dims.len()), 1usize);
    for (stride, &size) in strides.iter_mut().zip(dims).rev() {
        (*stride, inner) = (inner, inner.saturating_mul(size));
    }
    strides
}
