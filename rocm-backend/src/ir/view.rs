//! The region of a buffer that an op reads or writes.

use super::size::Size;
use candle_kernels::hip::DType;
use smallvec::SmallVec;
use std::fmt::Debug;

/// Sizes or strides, on the stack for all usual ranks.
pub type Dims<N = usize> = SmallVec<[N; 5]>;

/// What names a buffer. Two are equal if they name the same one.
pub trait Storage: Copy + Debug + PartialEq {
    type Size: Size;

    fn bytes(self) -> Self::Size;
}

/// Offset and strides count elements. The verifier checks that the view lies inside its buffer.
///
/// `N` is never given. As a parameter it lets a view of a borrowed buffer shorten its lifetime.
#[derive(Debug, PartialEq)]
pub struct View<B, N = <B as Storage>::Size> {
    pub(crate) buffer: B,
    pub dtype: DType,
    pub offset: N,
    pub dims: Dims<N>,
    pub strides: Dims<N>,
}

/// The derived one would copy the sizes and strides one by one.
impl<B: Storage> Clone for View<B> {
    #[inline]
    fn clone(&self) -> Self {
        self.restrided(&self.dims, &self.strides)
    }
}

impl<N: Size, B: Storage<Size = N>> View<B> {
    #[inline]
    pub fn new(buffer: B, dtype: DType, offset: N, dims: &[N], strides: &[N]) -> Self {
        Self {
            buffer,
            dtype,
            offset,
            dims: Dims::from_slice(dims),
            strides: Dims::from_slice(strides),
        }
    }

    #[inline]
    pub fn contiguous(buffer: B, dtype: DType, offset: N, dims: &[N]) -> Self {
        let mut view = Self::new(buffer, dtype, offset, dims, dims);
        let mut inner = N::ONE;
        for stride in view.strides.iter_mut().rev() {
            (*stride, inner) = (inner, inner.saturating_mul(*stride));
        }
        view
    }

    #[inline]
    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    /// Each dimension's size and stride, outermost first.
    #[inline]
    pub(crate) fn axes(&self) -> impl DoubleEndedIterator<Item = (N, N)> + '_ {
        self.dims.iter().copied().zip(self.strides.iter().copied())
    }

    /// Saturates, so that an absurd shape fails as too large and not as an overflow.
    #[inline]
    pub fn count(&self) -> N {
        product(&self.dims)
    }

    #[inline]
    pub fn is_contiguous(&self) -> bool {
        let mut inner = N::ONE;
        let is_dense = self.axes().rev().all(|(size, stride)| {
            let fits = stride == inner || size == 1;
            inner = inner.saturating_mul(size);
            fits
        });
        is_dense || self.count() == 0
    }

    /// Inserts a dimension along which every element is the same.
    pub fn repeated(mut self, dim: usize, size: N) -> Self {
        self.dims.insert(dim, size);
        self.strides.insert(dim, N::ZERO);
        self
    }

    pub fn narrowed(mut self, dim: usize, start: N, size: N) -> Self {
        self.offset = self.offset + start * self.strides[dim];
        self.dims[dim] = size;
        self
    }

    pub fn transposed(mut self, first: usize, second: usize) -> Self {
        self.dims.swap(first, second);
        self.strides.swap(first, second);
        self
    }

    /// For a contiguous view.
    pub(crate) fn reshaped(&self, dims: &[N]) -> Self {
        Self::contiguous(self.buffer, self.dtype, self.offset, dims)
    }

    pub(crate) fn restrided(&self, dims: &[N], strides: &[N]) -> Self {
        Self::new(self.buffer, self.dtype, self.offset, dims, strides)
    }

    /// The same view with other names for its buffer and its numbers.
    pub(crate) fn map<C: Storage>(
        &self,
        buffer: C,
        mut convert: impl FnMut(N) -> C::Size,
    ) -> View<C> {
        let mut view = View::new(buffer, self.dtype, convert(self.offset), &[], &[]);
        for (size, stride) in self.axes() {
            view.dims.push(convert(size));
            view.strides.push(convert(stride));
        }
        view
    }

    /// How far past the first element the last is.
    pub(crate) fn reach(&self) -> N {
        self.axes().fold(N::ZERO, |reach, (size, stride)| {
            reach.saturating_add(size.saturating_sub(1).saturating_mul(stride))
        })
    }

    /// Whether it is all of its buffer, in order.
    pub(crate) fn is_whole(&self) -> bool {
        self.offset == 0
            && self.is_contiguous()
            && self.count().saturating_mul(self.dtype.size()) == self.buffer.bytes()
    }

    /// Whether each run of the last dimension is made of whole, aligned vectors of `width`
    /// elements. Buffers are aligned to more than any vector.
    pub(crate) fn has_vector_rows(&self, width: impl Into<N>) -> bool {
        let (width, mut axes) = (width.into(), self.axes().rev());
        let whole = |n: N| n.is_multiple_of(width);
        axes.next()
            .is_some_and(|(size, stride)| whole(size) && stride == 1)
            && axes.all(|(size, stride)| size == 1 || whole(stride))
            && whole(self.offset)
    }

    /// The same for the widest vectors of its type.
    pub(crate) fn is_vectorized(&self) -> bool {
        self.has_vector_rows(self.dtype.vector_size())
    }
}

#[inline]
pub fn product<N: Size>(sizes: &[N]) -> N {
    (sizes.iter()).fold(N::ONE, |count, &size| count.saturating_mul(size))
}

/// A view as a caller describes it, with borrowed sizes and strides, so that making one costs
/// next to nothing.
#[derive(Clone, Copy, Debug)]
pub struct Operand<'a, B> {
    pub buffer: B,
    pub dtype: DType,
    pub offset: usize,
    pub dims: &'a [usize],
    /// `None` for row-major order.
    pub strides: Option<&'a [usize]>,
}

impl<'a, B: Storage<Size = usize>> Operand<'a, B> {
    /// In row-major order, from the start of the buffer.
    #[inline]
    pub fn contiguous(buffer: B, dtype: DType, dims: &'a [usize]) -> Self {
        Self {
            buffer,
            dtype,
            offset: 0,
            dims,
            strides: None,
        }
    }

    pub fn to_view(self) -> View<B> {
        match self.strides {
            Some(strides) => View::new(self.buffer, self.dtype, self.offset, self.dims, strides),
            None => View::contiguous(self.buffer, self.dtype, self.offset, self.dims),
        }
    }

    /// The same layout, in a buffer of which only the size is known.
    #[inline]
    pub(crate) fn sized(self) -> Operand<'a, Bytes> {
        Operand {
            buffer: Bytes(self.buffer.bytes()),
            dtype: self.dtype,
            offset: self.offset,
            dims: self.dims,
            strides: self.strides,
        }
    }
}

impl<B: Storage<Size = usize>> View<B> {
    #[inline]
    pub fn operand(&self) -> Operand<'_, B> {
        Operand {
            buffer: self.buffer,
            dtype: self.dtype,
            offset: self.offset,
            dims: &self.dims,
            strides: Some(&self.strides),
        }
    }
}

/// A buffer of this size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bytes(pub usize);

impl Storage for Bytes {
    type Size = usize;

    #[inline]
    fn bytes(self) -> usize {
        self.0
    }
}
