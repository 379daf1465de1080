//! One GPU's loaded kernels. Modules and functions load on first use; after that a look-up is
//! two array indexings.

use crate::error::notice_once;
use crate::error::{Error, Result};
use crate::hip::{hiprtc, Function, Hip, Module};
use candle_kernels::hip::table::FAMILIES;
use candle_kernels::hip::{Instance, Module as KernelFile, MODULES};
use std::collections::hash_map::{Entry, HashMap};
use std::ffi::CString;

pub struct Modules {
    hip: &'static Hip,
    target: String,
    modules: HashMap<&'static str, Module>,
    functions: Vec<Vec<Option<Function>>>,
}

impl Modules {
    pub fn new(hip: &'static Hip, target: &str) -> Self {
        let slots = |count| std::iter::repeat_with(|| None).take(count).collect();
        let functions = FAMILIES
            .iter()
            .map(|family| slots(family.slots()))
            .collect();
        Self {
            hip,
            target: target.into(),
            modules: HashMap::new(),
            functions,
        }
    }

    #[inline]
    pub fn function(&mut self, instance: Instance) -> Result<Function> {
        match self.functions[instance.family.index][instance.slot()] {
            Some(function) => Ok(function),
            None => self.load_function(instance),
        }
    }

    #[cold]
    fn load_function(&mut self, instance: Instance) -> Result<Function> {
        let slot = &mut self.functions[instance.family.index][instance.slot()];
        let name = instance.family.module;
        let failed = |reason| Error::Kernels {
            module: name,
            target: self.target.clone(),
            reason,
        };
        let module = match self.modules.entry(name) {
            Entry::Occupied(loaded) => loaded.into_mut(),
            Entry::Vacant(place) => {
                place.insert(load(self.hip, name, &self.target).map_err(|e| failed(e.to_string()))?)
            }
        };
        let symbol = CString::new(instance.name()).map_err(|error| failed(error.to_string()))?;
        let function = module
            .function(&symbol)
            .map_err(|e| failed(format!("{symbol:?}: {e}")))?;
        Ok(*slot.insert(function))
    }
}

fn load(hip: &'static Hip, name: &'static str, target: &str) -> Result<Module> {
    let module = MODULES.iter().find(|module| module.name == name);
    let module = module.ok_or_else(|| Error::invalid(name, "no such kernel file"))?;
    load_or_compile(hip, module, target)
}

fn load_or_compile(hip: &'static Hip, file: &KernelFile, target: &str) -> Result<Module> {
    // SAFETY: a compiler made the code, and a cached copy has passed its checksum. It is leaked
    // because HIP may keep pointers into it for as long as the module is loaded.
    let load = |code: Vec<u8>| unsafe { Module::load(hip, code.leak()) };
    let compiled = |on_miss: fn(&str)| {
        load(hiprtc::compile(hip, file.source, &[], target, || {
            on_miss(target)
        })?)
    };
    // Given code in a mapped file, HIP 6 opens that again by name, and fails on a space in it.
    match file
        .code_for(target)
        .map(|embedded| load(embedded.to_vec()))
    {
        None => compiled(|target| {
            notice_once!(
                "compiling kernels for {target} as they are first used; \
                 build with CANDLE_ROCM_ARCH={target} to embed them"
            )
        }),
        // The build's compiler may be newer than this HIP. Its own hiprtc cannot be.
        Some(Err(refusal)) if !Hip::is_out_of_memory(&refusal) => {
            let reason = format!("HIP refused the embedded kernels: {refusal}");
            notice_once!("{reason}; hiprtc compiles them as they are first used");
            compiled(|_| ())
                .map_err(|error| Error::invalid(file.name, format!("{reason}; {error}")))
        }
        Some(outcome) => outcome,
    }
}

#[cfg(test)]
#[cfg(feature = "rocm")]
mod tests;
