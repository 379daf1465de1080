//! A Llama's sizes, and the matrices that an adapter can change.

use std::fmt;
use std::str::FromStr;

/// A checkpoint's moments are in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Projection {
    Q,
    K,
    V,
    O,
    Gate,
    Up,
    Down,
}

use Projection::*;

impl Projection {
    pub const ALL: [Self; 7] = [Q, K, V, O, Gate, Up, Down];

    /// In Transformers.
    pub fn name(self) -> &'static str {
        match self {
            Q => "q_proj",
            K => "k_proj",
            V => "v_proj",
            O => "o_proj",
            Gate => "gate_proj",
            Up => "up_proj",
            Down => "down_proj",
        }
    }

    /// In Transformers.
    pub fn module(self, layer: usize) -> String {
        let block = if self <= O { "self_attn" } else { "mlp" };
        format!("model.layers.{layer}.{block}.{self}")
    }
}

impl fmt::Display for Projection {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Projection {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|one| one.name() == name);
        found.ok_or_else(|| {
            format!(
                "the projections are {}",
                Self::ALL.map(Self::name).join(", ")
            )
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub layers: usize,
    pub width: usize,
    /// The MLP's width.
    pub hidden: usize,
    pub heads: usize,
    pub key_heads: usize,
    /// The elements of one head.
    pub head: usize,
}

impl Shape {
    /// The matrix's outputs and inputs.
    pub fn of(&self, projection: Projection) -> (usize, usize) {
        match projection {
            Q => (self.heads * self.head, self.width),
            K | V => (self.key_heads * self.head, self.width),
            O => (self.width, self.heads * self.head),
            Gate | Up => (self.hidden, self.width),
            Down => (self.width, self.hidden),
        }
    }
}
