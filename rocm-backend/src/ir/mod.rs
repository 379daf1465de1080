//! Ops as plain data: what to do, the views that it reads, and the view that it writes.
//!
//! Nothing here needs a GPU or knows a kernel's arguments. The types are generic over what a
//! buffer is, so the same code serves a caller's tensors, the compiler's symbols and addresses.

pub mod alias;
mod attention;
mod conv;
mod expr;
mod op;
mod quant;
mod size;
pub mod span;
mod symbol;
#[cfg(test)]
pub mod testing;
mod training;
mod verify;
mod view;

pub use attention::{
    has_attention_backward, Attention, AttentionInputs, HeadOrder, Mask, MAX_MASKS, MAX_POSITIONS,
};
pub use conv::Conv;
pub use expr::{is_pointwise_float, Action, Expr};
pub use op::{Indexing, Kind, Op, Reduction, Resampling, Sampling};
pub use quant::QuantType;
pub use size::{Scalar, Size};
pub use symbol::{trace, Bindings, Guards, Symbol};
pub use training::Training;
pub use verify::{describe_operands, verify};
pub use view::{product, Bytes, Dims, Operand, Storage, View};

pub use candle_kernels::hip::table::{Binary, Compare, Normalize, Random, Rope, Unary};
pub use candle_kernels::hip::{DType, Operation};
