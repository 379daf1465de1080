//! One GPU's compiled sources.

use super::{parameters, KernelSource, NAME};
use crate::gpu::Gpu;
use crate::runtime::{hiprtc, Function, Module};
use crate::{Error, Result};
use std::collections::HashMap;
use std::ffi::CString;

#[derive(Clone)]
pub struct CustomKernel {
    pub(super) name: String,
    pub(super) function: Function,
    /// Their sizes, if the code object lists them.
    pub(super) parameters: Option<Vec<usize>>,
}

struct Loaded {
    source: KernelSource<'static>,
    module: Module,
    parameters: HashMap<String, Vec<usize>>,
}

/// Two sources may share a name, and each still gets its own code.
#[derive(Default)]
pub struct CustomModules(HashMap<String, Vec<Loaded>>);

impl CustomModules {
    pub fn kernel(
        &mut self,
        gpu: &Gpu,
        name: &str,
        module: &str,
        source: &KernelSource,
    ) -> Result<CustomKernel> {
        let failed = |reason: String| Error::invalid(NAME, format!("module `{module}`: {reason}"));
        if let Some(header) = source.stray_header() {
            return Err(failed(format!(
                "the header name {header:?} must be a relative path without `..`"
            )));
        }
        let versions = self.0.entry(module.into()).or_default();
        let index = match versions.iter().position(|loaded| loaded.source == *source) {
            Some(index) => index,
            None => {
                versions
                    .push(load(gpu, module, source).map_err(|error| failed(error.to_string()))?);
                versions.len() - 1
            }
        };
        let Loaded {
            module, parameters, ..
        } = &versions[index];
        let symbol = CString::new(name).map_err(|error| failed(error.to_string()))?;
        let function = module.function(&symbol).map_err(|error| {
            let mut names: Vec<_> = parameters.keys().collect();
            names.sort();
            failed(format!(
                "no `extern \"C\"` kernel `{name}` among {names:?} ({error})"
            ))
        })?;
        Ok(CustomKernel {
            name: name.into(),
            function,
            parameters: parameters.get(name).cloned(),
        })
    }
}

fn load(gpu: &Gpu, name: &str, source: &KernelSource) -> Result<Loaded> {
    let (text, headers) = (source.program(name), source.all_headers());
    // HIP may keep pointers into the code for as long as the module is loaded.
    let code = &*hiprtc::compile(gpu.hip, &text, &headers, &gpu.info.target, || ())?.leak();
    Ok(Loaded {
        source: source.to_static(),
        // SAFETY: hiprtc made the code, and a cached copy has passed its checksum.
        module: unsafe { Module::load(gpu.hip, code)? },
        parameters: parameters::by_kernel(code).unwrap_or_default(),
    })
}
