//! A buffer whose rows lie apart in memory that it shares with longer and shorter ones.

use crate::exec::{Handle, Slot};
use crate::ir::{DType, Operand, Storage, View};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::Arc;

/// Memory for rows that grow at their ends. Nothing in it is ever written twice.
struct Room {
    memory: Handle,
    rows: usize,
    /// In bytes, as all that follow.
    pitch: usize,
    /// The high-water mark: how much of each row belongs to some buffer.
    taken: AtomicUsize,
}

/// `B` is the type of buffers.
pub struct Pitched<B> {
    room: Arc<Room>,
    /// All of the room's memory, with a verdict and an order of ops of its own.
    whole: B,
    /// Its part of each row.
    start: usize,
    length: usize,
    /// How much of that other buffers have too.
    shared: usize,
    /// Once it has been read, another buffer may have any of it.
    was_read: AtomicBool,
}

impl<B: From<Handle>> Pitched<B>
where
    for<'a> &'a B: Storage<Size = usize>,
{
    /// In new memory, on the GPU of `like`.
    pub fn new(like: &Slot, rows: usize, length: usize, pitch: usize) -> Self {
        let room = Room {
            memory: like.room_beside(rows * pitch),
            rows,
            pitch,
            taken: length.into(),
        };
        Self::within(Arc::new(room), 0, length, 0)
    }

    fn within(room: Arc<Room>, start: usize, length: usize, shared: usize) -> Self {
        Self {
            whole: Slot::sharing(&room.memory).into(),
            room,
            start,
            length,
            shared,
            was_read: false.into(),
        }
    }

    /// One that has the last `kept` bytes of each row, and room for `added` more. `None` if that
    /// room is not there, or has gone to another.
    pub fn extended(&self, kept: usize, added: usize) -> Option<Self> {
        let (room, end) = (&self.room, self.start + self.length);
        self.was_read.store(true, Relaxed);
        (end + added <= room.pitch).then_some(())?;
        if added > 0 {
            (room
                .taken
                .compare_exchange(end, end + added, Relaxed, Relaxed))
            .ok()?;
        }
        Some(Self::within(room.clone(), end - kept, kept + added, kept))
    }

    pub fn pitch(&self) -> usize {
        self.room.pitch
    }

    /// All of its rows, in bytes.
    pub fn rows(&self) -> View<&B, usize> {
        let (dims, strides) = ([self.room.rows, self.length], [self.room.pitch, 1]);
        View::new(&self.whole, DType::U8, self.start, &dims, &strides)
    }

    /// Where the elements of a view of the buffer really are, if strides can express it.
    pub fn for_reading(&self, view: &Operand<&B>) -> Option<View<&B, usize>> {
        self.was_read.store(true, Relaxed);
        self.find(view, 0)
    }

    /// The same, if no other buffer can see them.
    pub fn for_writing(&self, view: &Operand<&B>) -> Option<View<&B, usize>> {
        (!self.was_read.load(Relaxed)).then(|| self.find(view, self.shared))?
    }

    /// No element may be in the first `skipped` bytes of a row.
    fn find(&self, view: &Operand<&B>, skipped: usize) -> Option<View<&B, usize>> {
        let (size, bytes) = (
            view.dtype.size(),
            [self.start, self.length, self.room.pitch],
        );
        // Sizes of elements are powers of two.
        ((bytes[0] | bytes[1] | bytes[2]) & (size - 1) == 0).then_some(())?;
        let [start, length, pitch] = bytes.map(|bytes| bytes >> size.trailing_zeros());
        let mut found = match view.strides {
            Some(strides) => View::new(&self.whole, view.dtype, 0, view.dims, strides),
            None => View::contiguous(&self.whole, view.dtype, 0, view.dims),
        };
        let (row, first) = (view.offset / length, view.offset % length);
        found.offset = row.checked_mul(pitch)?.checked_add(start + first)?;
        let mut last = first;
        for (&count, stride) in view.dims.iter().zip(&mut found.strides) {
            match *stride {
                step if step == length => *stride = pitch,
                step if step > length && step % length == 0 => {
                    *stride = (step / length).checked_mul(pitch)?
                }
                step => last = last.saturating_add(count.saturating_sub(1).saturating_mul(step)),
            }
        }
        (first * size >= skipped && last < length).then_some(found)
    }
}
