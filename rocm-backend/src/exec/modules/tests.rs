use super::*;
use crate::arch::FOREIGN_TARGET;
use crate::exec::context::Context;
use crate::exec::Gpu;

fn context() -> &'static Context {
    let context = Gpu::get(0).unwrap().context;
    context.make_current().unwrap();
    context
}

#[test]
fn every_name_in_the_table_resolves() {
    let gpu = context();
    let mut modules = Modules::new(gpu.hip, &gpu.info.target);
    let instances = FAMILIES.iter().flat_map(|family| family.instances());
    let failures: Vec<_> = instances
        .filter_map(|each| modules.function(each).err())
        .collect();
    assert!(failures.is_empty(), "{failures:?}");
}

#[test]
fn the_embedded_source_compiles_at_run_time() {
    let gpu = context();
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
    let gpu = context();
    let source = r#"extern "C" __attribute__((global)) void nothing() {}"#;
    let foreign = hiprtc::compile(gpu.hip, source, &[], FOREIGN_TARGET, || ()).unwrap();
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
