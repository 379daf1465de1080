//! A run of ops, as a tape cuts it off, and the key and numbers that a plan sees of it.

use super::signature::Signature;
use crate::ir::{DType, Kind, Op, Storage, View};
use rustc_hash::FxHasher;
use smallvec::SmallVec;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// Which buffers a stretch's views are of. They are numbered in the order of their first mention.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Wiring {
    /// Each op's inputs, and then its output.
    pub(super) mentions: SmallVec<[u16; 128]>,
    /// For each buffer, whether it is made and dropped within the stretch, so that nothing else
    /// can ever read it.
    pub(super) is_temporary: SmallVec<[bool; 64]>,
}

#[derive(Clone, Debug)]
pub struct Stretch {
    pub(super) ops: Vec<Arc<Signature>>,
    pub(super) wiring: Wiring,
}

/// An op without its views and numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Head {
    name: &'static str,
    kind: Kind<()>,
    inputs: usize,
    is_update: bool,
}

/// All of a stretch but its numbers.
#[derive(Debug, PartialEq, Eq)]
pub struct Key {
    heads: Vec<Head>,
    /// Of each view, with its rank.
    types: Vec<(DType, usize)>,
    pub(super) wiring: Wiring,
}

impl Stretch {
    pub fn op_count(&self) -> usize {
        self.ops.len()
    }

    /// Whether the two are known to be equal, numbers and all, as the layers of one token are.
    #[inline]
    pub fn is_repeat_of(&self, other: &Self) -> bool {
        self.ops.len() == other.ops.len()
            && (self.ops.iter().zip(&other.ops)).all(|(a, b)| Arc::ptr_eq(a, b))
            && self.wiring == other.wiring
    }

    /// It is the same for stretches with equal keys, and takes far less work than the key.
    pub fn key_hash(&self) -> u64 {
        let mut hasher = FxHasher::default();
        (self.ops.iter()).for_each(|op| hasher.write_u64(op.structure_hash));
        self.wiring.mentions.hash(&mut hasher);
        hasher.finish()
    }

    /// With the numbers: for each op those of its kind, and then for each view its buffer's size in
    /// bytes, its offset, its sizes and its strides.
    pub fn to_key(&self) -> (Key, Vec<usize>) {
        let mut numbers = Vec::with_capacity(self.wiring.mentions.len() * 10);
        let mut types = Vec::with_capacity(self.wiring.mentions.len());
        let heads = Vec::from_iter(self.ops.iter().map(|op| {
            let kind = op.kind.map(&mut |number| numbers.push(number));
            for view in op.views() {
                numbers.extend([view.buffer.0, view.offset]);
                numbers.extend_from_slice(&view.dims);
                numbers.extend_from_slice(&view.strides);
                types.push((view.dtype, view.rank()));
            }
            Head {
                name: op.name,
                kind,
                inputs: op.inputs.len(),
                is_update: op.is_update,
            }
        }));
        let wiring = self.wiring.clone();
        (
            Key {
                heads,
                types,
                wiring,
            },
            numbers,
        )
    }

    /// The buffers that the ops mention, each with whether it is written there.
    pub fn accesses(&self) -> impl Iterator<Item = (usize, bool)> + '_ {
        let counts = self.ops.iter().map(|op| op.inputs.len() + 1);
        let writes = counts.flat_map(|count| (1..=count).map(move |at| at == count));
        (self.wiring.mentions.iter().map(|&buffer| buffer.into())).zip(writes)
    }
}

impl Key {
    pub fn op_count(&self) -> usize {
        self.heads.len()
    }

    pub fn buffer_count(&self) -> usize {
        self.wiring.is_temporary.len()
    }

    /// The ops for these numbers. `buffer` is given each buffer's number and size.
    pub(super) fn decode<B: Storage>(
        &self,
        mut numbers: &[B::Size],
        buffer: impl Fn(u32, B::Size) -> B,
    ) -> Vec<Op<B>> {
        let mut take = |count: usize| numbers.split_off(..count).unwrap_or_default();
        let mut views = self.wiring.mentions.iter().zip(&self.types);
        let decode = |head: &Head| {
            let kind = head.kind.map(&mut |()| take(1)[0]);
            let own = (&mut views).take(head.inputs + 1);
            let mut inputs = Vec::from_iter(own.map(|(&id, &(dtype, rank))| {
                let (bytes, offset) = (take(1)[0], take(1)[0]);
                View::new(
                    buffer(id.into(), bytes),
                    dtype,
                    offset,
                    take(rank),
                    take(rank),
                )
            }));
            Op {
                name: head.name,
                kind,
                output: inputs.remove(head.inputs),
                inputs,
                is_update: head.is_update,
            }
        };
        self.heads.iter().map(decode).collect()
    }
}
