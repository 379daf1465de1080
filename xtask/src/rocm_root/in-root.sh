#!/bin/sh
# Runs a program of the ROCm root. Only the system folders are replaced, so host paths stay valid.
root=$(cd "${0%/*}/../../rocm-root" && pwd -P) || exit
unset LD_PRELOAD LD_LIBRARY_PATH ROCM_PATH HIP_PATH HIP_CLANG_PATH HIP_DEVICE_LIB_PATH
set -- --setenv PATH /usr/bin:/usr/lib/llvm-21/bin --setenv HIP_PLATFORM amd -- "$@"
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
