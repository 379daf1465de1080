//! Typed views of a storage, for kernels and libraries of the caller's own.

use super::RocmStorage;
use crate::{DType, Error, Result, WithDType};
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

/// Consecutive elements of a [`RocmStorage`], in GPU memory.
#[derive(Clone, Copy, Debug)]
pub struct RocmSlice<'a, T> {
    pub(super) storage: &'a RocmStorage,
    start: usize,
    len: usize,
    element: PhantomData<T>,
}

impl RocmStorage {
    /// All the elements, if they are of type `T`. A tensor's layout says which are its own.
    ///
    /// The types that are only stored, such as `F4`, are sliced as their bytes: `T` is `u8`.
    pub fn as_rocm_slice<T: WithDType>(&self) -> Result<RocmSlice<'_, T>> {
        let got = match self.dtype {
            DType::F4 | DType::F6E2M3 | DType::F6E3M2 | DType::F8E8M0 => DType::U8,
            dtype => dtype,
        };
        if got != T::DTYPE {
            let expected = T::DTYPE;
            return Err(Error::UnexpectedDType {
                msg: "unexpected dtype",
                expected,
                got,
            }
            .bt());
        }
        Ok(RocmSlice {
            storage: self,
            start: 0,
            len: self.buffer.bytes() / size_of::<T>(),
            element: PhantomData,
        })
    }
}

impl<T> RocmSlice<'_, T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A part of the slice, or an error if the range is not inside it.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let start = match range.start_bound() {
            Bound::Included(&first) => first,
            Bound::Excluded(before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        if start > end || end > self.len {
            crate::bail!(
                "the range {start}..{end} is not inside a slice of {} elements",
                self.len
            )
        }
        Ok(Self {
            storage: self.storage,
            start: self.start + start,
            len: end - start,
            element: PhantomData,
        })
    }

    /// The GPU's address of the first element, which is valid while the storage lives.
    ///
    /// Work that uses it must be on [`RocmDevice::hip_stream`](super::RocmDevice::hip_stream), and
    /// is then in order with Candle's ops. From this call on, ops on this storage are not fused.
    ///
    /// ```
    /// use candle_core::{Device, Storage, Tensor};
    ///
    /// let tensor = Tensor::new(&[1f32, 2., 3.], &Device::new_rocm(0)?)?.narrow(0, 1, 2)?;
    /// let (storage, layout) = tensor.storage_and_layout();
    /// let Storage::Rocm(storage) = &*storage else { unreachable!() };
    /// let all = storage.as_rocm_slice::<f32>()?;
    /// let own = all.slice(layout.start_offset()..)?;
    /// assert_eq!(own.device_ptr()?, all.device_ptr()?.wrapping_add(1));
    /// # Ok::<(), candle_core::Error>(())
    /// ```
    pub fn device_ptr(&self) -> Result<*mut T> {
        let first = self
            .storage
            .device
            .backend()
            .device_pointer(&self.storage.buffer)?;
        Ok(first.wrapping_byte_add(self.offset_in_bytes()).cast())
    }

    pub(super) fn offset_in_bytes(&self) -> usize {
        self.start * size_of::<T>()
    }
}
