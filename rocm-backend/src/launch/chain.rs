//! Chains of elementwise ops.

use super::joint::{collapse, packing, spans_of, Joint, Packing};
use super::{Launcher, Limits};
use crate::op::Chain;
use crate::{DType, Result, View};
use candle_kernels::hip::args::{ChainArgs, CHAIN_PACKET, MAP_ELEMENTS, MAP_PACKETS, MAX_RANK};
use candle_kernels::hip::table;

/// Whether a chain can walk the view, in one piece and at about the speed of a single op.
pub fn suits_chain(view: &View, limits: &Limits) -> bool {
    view.count().max(view.reach()) < limits.piece
        && collapse(spans_of([view], view.rank())).len() <= MAX_RANK as usize
        && !super::map::is_worth_transposing(view)
}

impl Launcher<'_> {
    pub(super) fn chain(&mut self, chain: Chain, inputs: &[View], dst: &View) -> Result<()> {
        let packet = CHAIN_PACKET as usize;
        let packed = dst.count().is_multiple_of(packet)
            && packing(dst, packet) == Some(Packing::Whole)
            && inputs.iter().all(|view| packing(view, packet).is_some());
        let mut args = ChainArgs {
            count: dst.count() as u32,
            input_count: inputs.len() as u32,
            dst_type: dst.dtype as u32,
            dst: Joint::new([dst])?.operand(0),
            program: chain.0,
            ..ChainArgs::default()
        };
        for (index, input) in inputs.iter().enumerate() {
            args.input_types[index] = input.dtype as u32;
            args.inputs[index] = Joint::new([input])?.operand(0);
        }
        let (form, share) = match packed {
            true => (table::Chain::Packed, CHAIN_PACKET * MAP_PACKETS),
            false => (table::Chain::Strided, MAP_ELEMENTS),
        };
        let kernel = self.kernel(table::CHAIN, form, DType::U8)?;
        self.launch(&kernel, dst.count().div_ceil(share as usize), &args)
    }
}
