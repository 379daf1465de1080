//! One GPU's loaded kernels. Modules and functions load on first use; after that a look-up is
//! two array indexings.

use crate::error::notice;
use crate::runtime::{hiprtc, Function, Hip, Module};
use crate::{Error, Result};
use candle_kernels::hip::table::FAMILIES;
use candle_kernels::hip::{Instance, MODULES};
use std::collections::hash_map::{Entry, HashMap};
use std::ffi::CString;
use std::sync::Once;

pub struct Kernels {
    hip: &'static Hip,
    target: String,
    modules: HashMap<&'static str, Module>,
    functions: Vec<Vec<Option<Function>>>,
}

impl Kernels {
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

    pub fn function(&mut self, instance: Instance) -> Result<&Function> {
        let slot = &mut self.functions[instance.family.index][instance.slot()];
        if let Some(function) = slot {
            return Ok(function);
        }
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
        Ok(slot.insert(function))
    }
}

fn load(hip: &'static Hip, name: &'static str, target: &str) -> Result<Module> {
    let module = MODULES.iter().find(|module| module.name == name);
    let module = module.ok_or_else(|| Error::invalid(name, "no such kernel file"))?;
    let code = match module
        .code
        .iter()
        .find(|(built_for, _)| *built_for == target)
    {
        // Given code in a mapped file, HIP 6 opens that again by name, and fails on a space in it.
        Some((_, embedded)) => embedded.to_vec(),
        None => hiprtc::compile(hip, module.source, &[], target, || announce(target))?,
    };
    // HIP may keep pointers into the code for as long as the module is loaded.
    let code = code.leak();
    // SAFETY: a compiler made the code, and a cached copy has passed its checksum.
    unsafe { Module::load(hip, code) }
}

fn announce(target: &str) {
    static NOTICE: Once = Once::new();
    NOTICE.call_once(|| {
        notice(format_args!(
            "compiling kernels for {target} as they are first used; \
             build with CANDLE_ROCM_ARCH={target} to embed them"
        ))
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::Gpu;

    #[test]
    fn every_name_in_the_table_resolves() {
        let mut queue = Gpu::get(0).unwrap().lock_queue().unwrap();
        let instances = FAMILIES.iter().flat_map(|family| family.instances());
        let failures: Vec<_> = instances
            .filter_map(|each| queue.kernels.function(each).err())
            .collect();
        assert!(failures.is_empty(), "{failures:?}");
    }

    #[test]
    fn the_embedded_source_compiles_at_run_time() {
        let gpu = Gpu::get(0).unwrap();
        gpu.make_current().unwrap();
        let instance = candle_kernels::hip::table::ROPE
            .0
            .instances()
            .next()
            .unwrap();
        let module = MODULES
            .iter()
            .find(|module| module.name == instance.family.module)
            .unwrap();
        let compile = |source| hiprtc::compile(gpu.hip, source, &[], &gpu.info.target, || ());
        let code = compile(module.source).unwrap();
        // SAFETY: hiprtc made the code.
        let module = unsafe { Module::load(gpu.hip, code.leak()) }.unwrap();
        module
            .function(&CString::new(instance.name()).unwrap())
            .unwrap();

        let error = compile("not a program").unwrap_err();
        assert!(error.to_string().contains("not a program"), "{error}");
    }

    #[test]
    fn every_gfx9_target_has_64_lanes() {
        let module = MODULES
            .iter()
            .find(|module| module.name == "activations")
            .unwrap();
        for (target, lanes) in [
            ("gfx900", 64),
            ("gfx906", 64),
            ("gfx90a", 64),
            ("gfx1030", 32),
            ("gfx1100", 32),
            ("gfx1200", 32),
        ] {
            let source = format!("{}static_assert(candle::WAVE == {lanes});", module.source);
            hiprtc::compile(Hip::get().unwrap(), &source, &[], target, || ()).unwrap();
        }
    }
}
