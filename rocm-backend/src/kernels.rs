//! One GPU's loaded kernels. Modules and functions load on first use; after that a look-up is
//! two array indexings.

use crate::error::notice;
use crate::runtime::{hiprtc, Function, Hip, Module};
use crate::{Error, Result};
use candle_kernels::hip::table::FAMILIES;
use candle_kernels::hip::{Instance, Module as KernelFile, MODULES};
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
        None => compiled(announce),
        // The build's compiler may be newer than this HIP. Its own hiprtc cannot be.
        Some(Err(refusal)) if !Hip::is_out_of_memory(&refusal) => {
            static NOTICE: Once = Once::new();
            let reason = format!("HIP refused the embedded kernels: {refusal}");
            NOTICE.call_once(|| {
                notice(format_args!(
                    "{reason}; hiprtc compiles them as they are first used"
                ))
            });
            compiled(|_| ())
                .map_err(|error| Error::invalid(file.name, format!("{reason}; {error}")))
        }
        Some(outcome) => outcome,
    }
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
    fn embedded_code_that_hip_refuses_is_compiled_again() {
        let gpu = Gpu::get(0).unwrap();
        gpu.make_current().unwrap();
        let source = r#"extern "C" __attribute__((global)) void nothing() {}"#;
        let foreign = hiprtc::compile(gpu.hip, source, &[], "gfx900", || ()).unwrap();
        let code = &*vec![(&*gpu.info.target, &*foreign.leak())].leak();
        let load = |source| {
            let name = "test";
            load_or_compile(
                gpu.hip,
                &KernelFile { name, source, code },
                &gpu.info.target,
            )
        };
        load(source).unwrap().function(c"nothing").unwrap();
        let error = load("not a program").err().unwrap().to_string();
        assert!(
            error.contains("hipModuleLoadData") && error.contains("not a program"),
            "{error}"
        );
    }

    #[test]
    fn generic_code_serves_its_family_where_there_is_no_better() {
        let file = KernelFile {
            name: "test",
            source: "",
            code: &[("gfx11-generic", &[1]), ("gfx1100", &[2])],
        };
        let found = ["gfx1100", "gfx1151", "gfx1170", "gfx1030"].map(|gpu| file.code_for(gpu));
        assert_eq!(found, [Some(&[2][..]), Some(&[1]), None, None]);
    }

    /// No compiler here knows gfx1170, so gfx1201 stands in: they have the same form of WMMA.
    #[test]
    fn a_gfx11_with_rdna4s_wmma_gets_that_form() {
        let module = MODULES.iter().find(|module| module.name == "gemm").unwrap();
        let (code, _) = module.source.split_once("#line 1 \"instances\"").unwrap();
        let source = format!(
            "#undef __gfx1201__\n#undef __GFX12__\n#define __GFX11__ 1\n{code}\n\
             static_assert(sizeof(Tile<f16>::Left) == 16); }}"
        );
        hiprtc::compile(Hip::get().unwrap(), &source, &[], "gfx1201", || ()).unwrap();
    }

    #[test]
    fn every_gfx9_target_has_64_lanes() {
        let module = MODULES
            .iter()
            .find(|module| module.name == "quantize")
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
