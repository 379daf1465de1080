//! An op apart from which buffers it uses. A model's layers repeat the same few, so each is
//! verified and encoded once, and after that only recognised.

use crate::error::{Error, Result};
use crate::ir::{describe_operands, verify, Bytes, Kind, Operand, Storage, View};
use hashbrown::HashTable;
use rustc_hash::FxHasher;
use smallvec::SmallVec;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// A table that is full starts again, since lengths and scalars that have passed do not come back.
const MAX_SIGNATURES: usize = 1024;

/// An op as a caller describes it.
pub struct Call<'a, B> {
    /// What errors call it.
    pub name: &'static str,
    pub kind: &'a Kind,
    pub inputs: &'a [Operand<'a, B>],
    pub output: Operand<'a, Bytes>,
    pub is_update: bool,
}

/// A call that has passed the verifier.
#[derive(Debug)]
pub struct Signature {
    pub(super) name: &'static str,
    pub(super) kind: Kind,
    pub(super) is_update: bool,
    /// What the tape asks of the kind.
    pub(super) is_matmul: bool,
    pub(super) may_be_absorbed: bool,
    pub(super) inputs: Box<[Layout]>,
    pub(super) output: Layout,
    /// Of all but the numbers.
    pub(super) structure_hash: u64,
    hash: u64,
}

#[derive(Debug)]
pub(super) struct Layout {
    pub view: View<Bytes>,
    /// Whether the call left the strides to be worked out.
    is_row_major: bool,
}

#[derive(Default)]
pub struct Signatures {
    all: HashTable<Arc<Signature>>,
    /// For each place on the tape, the one that was last put there.
    last_at: Vec<Arc<Signature>>,
}

/// Whether it is worth waiting to see if the result of such an op can be left unwritten.
fn may_be_absorbed(kind: &Kind) -> bool {
    use Kind::*;
    !matches!(
        kind,
        Fill(_)
            | Share
            | Sample(_)
            | Index { .. }
            | Dequantize(_)
            | Resample(_)
            | Random { .. }
            | AttentionBackward(..)
            | Training(_)
    )
}

/// Comparing slices would call `memcmp`, which costs more than these few elements.
#[inline(always)]
fn same<const RANK: usize>(known: &[usize], given: &[usize]) -> bool {
    known.len() == RANK && given.len() == RANK && known[..RANK] == given[..RANK]
}

impl Layout {
    fn new<B: Storage<Size = usize>>(operand: &Operand<B>) -> Self {
        Self {
            view: operand.sized().to_view(),
            is_row_major: operand.strides.is_none(),
        }
    }

    #[inline(always)]
    fn matches<B: Storage<Size = usize>>(&self, operand: &Operand<B>) -> bool {
        let view = &self.view;
        view.buffer.0 == operand.buffer.bytes()
            && (view.offset, view.dtype) == (operand.offset, operand.dtype)
            && match operand.dims.len() {
                2 => self.has_axes_of(operand, same::<2>),
                4 => self.has_axes_of(operand, same::<4>),
                3 => self.has_axes_of(operand, same::<3>),
                _ => self.has_axes_of(operand, <[usize]>::eq),
            }
    }

    #[inline(always)]
    fn has_axes_of<B>(
        &self,
        operand: &Operand<B>,
        same: impl Fn(&[usize], &[usize]) -> bool,
    ) -> bool {
        same(&self.view.dims, operand.dims)
            && match operand.strides {
                Some(strides) => same(&self.view.strides, strides),
                None => self.is_row_major,
            }
    }
}

impl Signature {
    /// The inputs, and then the output.
    pub(super) fn views(&self) -> impl Iterator<Item = &View<Bytes>> {
        (self.inputs.iter().chain([&self.output])).map(|layout| &layout.view)
    }
}

impl<B: Storage<Size = usize>> Call<'_, B> {
    pub fn describe_operands(&self) -> String {
        let inputs = Vec::from_iter(self.inputs.iter().map(|input| input.sized().to_view()));
        describe_operands(&inputs, &self.output.to_view())
    }

    /// Of what tells most ops apart. `matches` looks at the rest.
    #[inline]
    fn hash(&self) -> u64 {
        let mut hasher = FxHasher::with_seed(self.name.as_ptr() as usize);
        self.kind.map(&mut |number| hasher.write_usize(number));
        hasher.write_usize(self.output.buffer.0 ^ self.output.offset);
        for input in self.inputs {
            hasher.write_usize(input.buffer.bytes() ^ input.offset);
        }
        hasher.finish()
    }

    /// Names are compared by address, which is quick. Equal names in two places only cost a
    /// signature and a plan more.
    #[inline(always)]
    fn matches(&self, known: &Signature) -> bool {
        let is_alike = std::ptr::eq(self.name, known.name)
            && (self.inputs.len(), self.is_update) == (known.inputs.len(), known.is_update)
            && *self.kind == known.kind
            && known.output.matches(&self.output);
        is_alike
            && (known.inputs.iter().zip(self.inputs)).all(|(known, input)| known.matches(input))
    }

    #[inline(never)]
    fn to_signature(&self, hash: u64) -> Result<Signature> {
        let inputs: Box<[_]> = self.inputs.iter().map(Layout::new).collect();
        let output = Layout::new(&self.output);
        let views = SmallVec::<[_; 3]>::from_iter(inputs.iter().map(|input| input.view.clone()));
        verify(self.name, self.kind, &views, &output.view)?;

        let mut structure = FxHasher::with_seed(self.name.as_ptr() as usize);
        for view in views.iter().chain([&output.view]) {
            (view.dtype, view.rank()).hash(&mut structure);
        }
        Ok(Signature {
            name: self.name,
            kind: *self.kind,
            is_update: self.is_update,
            is_matmul: matches!(
                self.kind,
                Kind::Matmul | Kind::QMatmul(_) | Kind::GroupedMatmul(_)
            ),
            may_be_absorbed: may_be_absorbed(self.kind),
            inputs,
            output,
            structure_hash: structure.finish(),
            hash,
        })
    }
}

impl Signatures {
    /// It fails if the verifier refuses the call. `place` is where the op will stand on the tape,
    /// which is where the layer before had the same one.
    #[inline(always)]
    pub fn get<B: Storage<Size = usize>>(
        &mut self,
        call: &Call<B>,
        place: usize,
    ) -> Result<Arc<Signature>, Box<Error>> {
        match self.last_at.get(place) {
            Some(expected) if call.matches(expected) => Ok(expected.clone()),
            _ => self.get_unexpected(call, place),
        }
    }

    #[inline(never)]
    fn get_unexpected<B: Storage<Size = usize>>(
        &mut self,
        call: &Call<B>,
        place: usize,
    ) -> Result<Arc<Signature>, Box<Error>> {
        let hash = call.hash();
        let found = match self.all.find(hash, |known| call.matches(known)) {
            Some(known) => known.clone(),
            None => {
                let new = Arc::new(call.to_signature(hash)?);
                if self.all.len() == MAX_SIGNATURES {
                    *self = Self::default();
                }
                self.all
                    .insert_unique(hash, new.clone(), |known| known.hash);
                new
            }
        };
        match self.last_at.get_mut(place) {
            Some(expected) => *expected = found.clone(),
            None => self.last_at.resize(place + 1, found.clone()),
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::testing::{seeded, view_of};
    use crate::ir::DType;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn calls_share_a_signature_exactly_if_they_are_equal(
            calls in prop::collection::vec((view_of(4), 0u64..2, any::<bool>(), any::<bool>()), 2..12),
        ) {
            let mut signatures = Signatures::default();
            let found = Vec::from_iter(calls.iter().map(|(view, value, is_update, is_integer)| {
                let mut output = view.operand().sized();
                output.dtype = if *is_integer { DType::U32 } else { DType::F32 };
                let call = Call::<Bytes> {
                    name: "fill",
                    kind: &Kind::Fill((*value).into()),
                    inputs: &[],
                    output,
                    is_update: *is_update,
                };
                signatures.get(&call, *value as usize).unwrap()
            }));
            for (a, b) in (0..calls.len()).flat_map(|a| (0..a).map(move |b| (a, b))) {
                prop_assert_eq!(Arc::ptr_eq(&found[a], &found[b]), calls[a] == calls[b]);
            }
        }
    }

    #[test]
    fn a_known_call_is_still_refused_for_a_smaller_buffer() {
        let mut signatures = Signatures::default();
        let mut fill = |bytes| {
            let call = Call::<Bytes> {
                name: "fill",
                kind: &Kind::Fill(0u64.into()),
                inputs: &[],
                output: Operand::contiguous(Bytes(bytes), DType::F32, &[4]),
                is_update: false,
            };
            signatures.get(&call, 0).is_ok()
        };
        assert_eq!([16, 15, 16].map(&mut fill), [true, false, true]);
        (16..5000).for_each(|bytes| assert!(fill(bytes)));
        assert!(signatures.all.len() <= MAX_SIGNATURES);
    }
}
