#!/bin/sh
# An mmdebstrap hook. Installs in the root $1 the first release of ROCM_RELEASES that Debian has.
# A release moves from experimental to sid to forky and then leaves, so it is looked for by version.
set -eu
unset TMPDIR
export APT_CONFIG="$MMDEBSTRAP_APT_CONFIG"
sources=$1/etc/apt/sources.list
for suite in sid experimental; do
    sed -n "s/ forky / $suite /p" "$sources"
done >"$sources.d/newer.list"
# All but ROCm stays with forky, where forky has it.
pins=$1/etc/apt/preferences.d/newer
pin() { printf 'Package: %s\nPin: release %s\nPin-Priority: %s\n\n' "$@" >>"$pins"; }
pin '*' sid 100
apt-get update --error-on=any

has() { apt-cache madison "$1" | grep -q "| *$2\.[^|]*|.* $3/"; }
for release in $ROCM_RELEASES; do
    for suite in forky sid experimental; do
        if has libamdhip64-dev "$release" $suite && has librocblas-dev "$release" $suite; then
            pin 'src:roc*' $suite 990
            packages="hipcc libamdhip64-dev librocblas-dev/$suite"
            # Only hipBLASLt has kernels of AMD's with gfx1201's matrix instructions.
            # Debian's MIOpen 6 starts a compiler that only the root has, and 7 uses hiprtc.
            [ "$ROCM_RELEASES $ROCM_PARTS" != "7 all" ] ||
                packages="libhipblaslt1/$suite libmiopen-dev/$suite $packages"
            [ "$ROCM_PARTS" != rccl ] || packages="librccl-dev/$suite $packages"
            [ "$ROCM_PARTS" != runtime ] ||
                packages="libamdhip64-$release/$suite libhiprtc$release libhiprtc-builtins$release"
            # This is the host's apt: without the option, its dpkg would install on the host.
            exec apt-get -o DPkg::Chroot-Directory="$1" install --yes $packages
        fi
    done
    echo "Debian's forky, sid and experimental have no ROCm $release" >&2
done
exit 1
