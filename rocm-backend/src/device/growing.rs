//! Tensors that grow by concatenation, as KV caches do, without being copied each time.
//!
//! The caller sees a contiguous buffer. While it is *pitched*, its elements are elsewhere, in rows
//! with spare room, and each op's view is turned into one of those. What cannot take such a view,
//! or may write to it, first *settles* the buffer: copies it to memory of its own.

use super::buffer::{Buffer, Operand, Pitched, View};
use super::ops::Device;
use crate::error::{Error, Result};
use crate::exec::{Destination, Handle};
use crate::fusion::Call;
use crate::ir::span::collapsed;
use crate::ir::{product, DType, Kind};
use smallvec::SmallVec;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::Arc;

/// A tensor grows if at most this fraction is added to it, and then gets as much spare room.
const SPARE_FRACTION: usize = 8;

impl Device {
    /// Takes the first copy into the new buffer `to`, of `src` to the start of its rows. Without
    /// `rows`, `src` goes to the start of all of it.
    ///
    /// True if the copy is done, because the two share memory. Otherwise the caller submits it.
    #[inline]
    pub fn share_rows(&self, src: Operand, to: &mut Buffer, rows: Option<usize>) -> Result<bool> {
        let bytes = product(src.dims).saturating_mul(src.dtype.size());
        match to.bytes().checked_sub(bytes) {
            Some(0) if src.buffer.growing_rows == 0 => Ok(false),
            Some(added) if added <= bytes / SPARE_FRACTION && bytes > 0 => self.grow(src, to, rows),
            _ => Ok(false),
        }
    }

    fn grow(&self, src: Operand, to: &mut Buffer, rows: Option<usize>) -> Result<bool> {
        self.check_process()?;
        let (view, size) = (src.to_view(), src.dtype.size());
        let is_all = view.count() * size == to.bytes();
        let rows = rows.unwrap_or(if is_all { src.buffer.growing_rows } else { 1 });
        if to.slot().is_used.load(Relaxed)
            || to.pitched().is_some()
            || !to.bytes().is_multiple_of(rows * size)
        {
            return Ok(false);
        }
        let [kept, length, old_length] =
            [view.count() * size, to.bytes(), src.buffer.bytes()].map(|all| all / rows);
        let has_rows = match collapsed(&view)[..] {
            [all] => all.strides == [1] && (rows == 1 || kept == old_length),
            [outer, row] => {
                (outer.size, outer.strides[0] * size, row.strides) == (rows, old_length, [1])
            }
            _ => false,
        };
        let is_end = has_rows && view.offset * size + kept == old_length;
        let (added, dropped) = (length - kept, old_length.saturating_sub(kept));
        // A sliding window drops the start of each row. Any other copy of all has no part in this.
        if added == 0 && !(is_end && (1..=kept / SPARE_FRACTION).contains(&dropped)) {
            return Ok(false);
        }
        // One concatenation may be all. A second shows that more will follow.
        to.growing_rows = rows;
        if !(is_end && src.buffer.growing_rows == rows && self.holds(src.buffer)) {
            return Ok(false);
        }
        let is_tight = |old: &Arc<Pitched>| old.pitch() <= length + 2 * length / SPARE_FRACTION;
        let old = src.buffer.pitched().filter(is_tight);
        if let Some((old, new)) = old
            .as_ref()
            .and_then(|old| Some((old, old.extended(kept, added)?)))
        {
            let from = old.rows().narrowed(1, dropped, kept);
            self.submit_pitched(Kind::Share, from, new.rows().narrowed(1, 0, kept))?;
            to.set_pitched(new);
            return Ok(true);
        }
        let spare = (length / SPARE_FRACTION).checked_div(added).unwrap_or(0) * added;
        if spare > 0 {
            to.set_pitched(Pitched::new(to.slot(), rows, length, length + spare));
        }
        Ok(false)
    }

    fn submit_pitched(&self, kind: Kind, from: View, to: View) -> Result<()> {
        let call = Call {
            name: "cat",
            kind: &kind,
            inputs: &[from.operand()],
            output: to.operand().sized(),
            is_update: false,
        };
        let admitted = self.admit_plain(&call, Destination::Existing(to.buffer.slot()));
        admitted.map(drop).map_err(|error| *error)
    }

    /// Gives a pitched buffer its elements in its own memory.
    pub(super) fn settle(&self, buffer: &Buffer) -> Result<()> {
        buffer.unpitch(|pitched| {
            // A lack of memory must fail the caller's op, and not spoil the tensor that it reads.
            self.gpu.drain().allocate(buffer.slot())?;
            buffer.slot().is_used.store(true, Relaxed);
            let from = pitched.rows();
            let to = View::contiguous(buffer, DType::U8, 0, &from.dims);
            self.submit_pitched(Kind::Copy, from, to)
        })
    }

    /// For an op with an operand that may be pitched. `output` is the op's, unless that is new.
    #[inline(never)]
    pub(super) fn admit_pitched(
        &self,
        call: &Call<&Buffer>,
        output: Option<Operand>,
    ) -> Result<Option<Handle>, Box<Error>> {
        let may_build = matches!(call.kind, Kind::Copy) && !call.is_update;
        let building = output
            .and_then(|output| output.buffer.pitched())
            .filter(|_| may_build);
        let built = building
            .as_ref()
            .zip(output)
            .and_then(|(pitched, view)| pitched.for_writing(&view));
        if let (Some(output), None) = (output, &built) {
            self.settle(output.buffer)?;
        }
        let pitched =
            SmallVec::<[_; 3]>::from_iter(call.inputs.iter().map(|input| input.buffer.pitched()));
        let mut views = SmallVec::<[_; 3]>::new();
        for (input, pitched) in call.inputs.iter().zip(&pitched) {
            let view = pitched
                .as_ref()
                .and_then(|pitched| pitched.for_reading(input));
            if view.is_none() {
                self.settle(input.buffer)?;
            }
            views.push(view);
        }
        let inputs = (call.inputs.iter().zip(&views))
            .map(|(input, view)| view.as_ref().map_or(*input, View::operand));
        let output = built.as_ref().map(View::operand).or(output);
        let call = Call {
            inputs: &SmallVec::<[_; 3]>::from_iter(inputs),
            output: output.map_or(call.output, Operand::sized),
            ..*call
        };
        let new = Destination::New(self.gpu.context);
        self.admit_plain(
            &call,
            output.map_or(new, |output| Destination::Existing(output.buffer.slot())),
        )
    }
}
