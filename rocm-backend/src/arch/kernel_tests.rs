//! What the kernels make of each target.

use crate::hip::{hiprtc, Hip};
use candle_kernels::hip::{Module as KernelFile, MODULES};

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
