#!/bin/sh
# Runs a program of the ROCm root. Only the system folders are replaced, so host paths stay valid.
root=$(cd "${0%/*}/.." && pwd -P)-root || exit
for llvm in "$root"/usr/lib/llvm-*/bin; do :; done
unset LD_PRELOAD LD_LIBRARY_PATH ROCM_PATH HIP_PATH HIP_CLANG_PATH HIP_DEVICE_LIB_PATH
set -- --setenv PATH "/usr/bin:${llvm#"$root"}" --setenv HIP_PLATFORM amd -- "$@"
for folder in /usr/local /usr/src; do
    set -- --bind-try "$folder" "$folder" "$@"
done
for folder in /bin /lib /lib64; do
    [ -L "$folder" ] || set -- --ro-bind "$root/usr$folder" "$folder" "$@"
done
# The compiler would prefer a ROCm that the host has.
for folder in /opt/rocm*; do
    [ -L "$folder" ] || [ ! -d "$folder" ] || set -- --tmpfs "$folder" "$@"
done
exec bwrap --die-with-parent --dev-bind / / --ro-bind "$root/usr" /usr --ro-bind "$root/etc" /etc "$@"
