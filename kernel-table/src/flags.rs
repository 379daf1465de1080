//! What every compiler is told, in the build and at run time, for our kernels and for callers'.

pub fn compiler_flags(target: &str) -> Vec<String> {
    // Without contraction, each op rounds as the CPU's does, and alike on every target; kernels
    // ask for a fused multiply-add where they want one.
    let mut flags = vec!["-O3", "-std=c++17", "-ffp-contract=off"];
    // On these a 16-bit load can disturb its register's other half, and LLVM 21 keeps another
    // value there without waiting for the load. A compiler that lacks the feature only warns.
    if target.starts_with("gfx11") || target.starts_with("gfx12") {
        flags.extend(["-Xclang", "-target-feature", "-Xclang", "-real-true16"]);
    }
    let arch = format!("--offload-arch={target}");
    flags.into_iter().map(String::from).chain([arch]).collect()
}
