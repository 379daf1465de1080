//! What an instruction decodes to.

use crate::machine::{Fault, Group, Wave};

pub type Step = Box<dyn Fn(&mut Wave, &mut Group) -> Result<(), Fault> + Send + Sync>;

pub enum Decoded {
    /// Waits, hints and cache control. Every access completes at once; waits are checked apart.
    Nothing,
    Plain(Step),
    /// May change the program counter or the wave's state.
    Control(Step),
}

pub type Decode<T = Step> = Result<T, String>;

pub fn sequence(steps: Vec<Step>) -> Step {
    Box::new(move |wave, group| steps.iter().try_for_each(|step| step(wave, group)))
}

/// A step that touches only registers.
pub fn step(run: impl Fn(&mut Wave) + Send + Sync + 'static) -> Step {
    Box::new(move |wave, _| {
        run(wave);
        Ok(())
    })
}

pub fn unknown<T>(name: &str) -> Decode<T> {
    Err(format!("unknown mnemonic {name}"))
}
