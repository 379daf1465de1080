//! The algorithms that there are to choose from, and the thresholds that choose.
//!
//! Any values within their ranges give right results. No default was measured on an AMD GPU.

mod algorithms;
mod attention;
mod blas;
mod conv;
mod matmul;
mod miopen;
mod others;
mod tiles;
mod tunable;

pub use algorithms::*;
pub use attention::AttentionTuning;
pub use blas::BlasTuning;
pub use conv::ConvTuning;
pub use matmul::MatmulTuning;
pub use miopen::MiopenTuning;
pub use others::{ElementwiseTuning, GeneralTuning};
pub use tiles::TileTuning;
pub use tunable::{Tunable, Value};

use super::facts::Arch;
use tunable::Family;

#[derive(Clone, Debug)]
pub struct Tuning {
    pub forced: Forced,
    pub blas: BlasTuning,
    pub matmul: MatmulTuning,
    pub attention: AttentionTuning,
    pub tiles: TileTuning,
    pub conv: ConvTuning,
    pub miopen: MiopenTuning,
    pub elementwise: ElementwiseTuning,
    pub general: GeneralTuning,
}

impl Tuning {
    /// The defaults.
    pub fn new(arch: &Arch) -> Self {
        Self {
            forced: Forced::default(),
            blas: BlasTuning::new(arch),
            matmul: MatmulTuning::new(arch),
            attention: AttentionTuning::new(arch),
            tiles: TileTuning::new(arch),
            conv: ConvTuning::new(arch),
            miopen: MiopenTuning::new(arch),
            elementwise: ElementwiseTuning::new(arch),
            general: GeneralTuning::new(arch),
        }
    }

    fn families(&mut self) -> [&mut dyn Family; 8] {
        [
            &mut self.blas,
            &mut self.matmul,
            &mut self.attention,
            &mut self.tiles,
            &mut self.conv,
            &mut self.miopen,
            &mut self.elementwise,
            &mut self.general,
        ]
    }

    pub fn tunables(&self) -> Vec<Tunable> {
        let lists = self.clone().families().map(|family| family.tunables());
        lists.concat()
    }

    /// Those of its thresholds that `other` has another value for.
    pub fn changes_from(&self, other: &Self) -> Vec<Tunable> {
        let pairs = self.tunables().into_iter().zip(other.tunables());
        Vec::from_iter(pairs.filter_map(|(own, other)| (own.value != other.value).then_some(own)))
    }

    /// The error names the key, and the values that it takes.
    pub fn set(&mut self, key: &str, value: &Value) -> Result<(), String> {
        (self.families().into_iter())
            .find_map(|family| family.set(key, value))
            .unwrap_or_else(|| Err(format!("there is no key `{}`", key.escape_debug())))
    }
}
