//! One GPU's compiled sources.

use super::parameters;
use super::source::KernelSource;
use crate::error::{Error, Result};
use crate::hip::{hiprtc, Function, Hip, Module};
use std::collections::HashMap;
use std::ffi::CString;

/// What errors and the trace call the op.
pub const NAME: &str = "custom kernel";

#[derive(Clone)]
pub struct CustomKernel {
    pub(crate) name: String,
    pub(crate) function: Function,
    /// Their sizes, if the code object lists them.
    parameters: Option<Vec<usize>>,
}

impl CustomKernel {
    pub(crate) fn failure(&self, reason: String) -> Error {
        Error::invalid(NAME, format!("`{}`: {reason}", self.name))
    }

    /// Takes the arguments' sizes.
    pub(crate) fn check_arguments(&self, sizes: &[usize]) -> Result<()> {
        let check = |wanted: &Vec<usize>| parameters::check(wanted, sizes);
        (self.parameters.as_ref().map_or(Ok(()), check)).map_err(|reason| self.failure(reason))
    }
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
    /// `gpu` is the library and the target.
    pub fn kernel(
        &mut self,
        gpu: (&'static Hip, &str),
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

fn load((hip, target): (&'static Hip, &str), name: &str, source: &KernelSource) -> Result<Loaded> {
    let (text, headers) = (source.program(name), source.all_headers());
    // HIP may keep pointers into the code for as long as the module is loaded.
    let code = &*hiprtc::compile(hip, &text, &headers, target, || ())?.leak();
    Ok(Loaded {
        source: source.to_static(),
        // SAFETY: hiprtc made the code, and a cached copy has passed its checksum.
        module: unsafe { Module::load(hip, code)? },
        parameters: parameters::by_kernel(code).unwrap_or_default(),
    })
}
