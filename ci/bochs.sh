#!/usr/bin/env bash
# Runs the CPU plugin's C++ tests on real AVX-512 instructions without such a processor, in the Bochs emulator
# (QEMU has none). Debian on x86-64 only.
# Usage: bochs.sh [MODEL...], by default corei7_skylake_x (without VNNI) and tigerlake (with it).
# SDK_BUILD names a folder that keeps the build between runs.
# Debian's Bochs has neither bfloat16 nor AVX-VNNI. For those, let BOCHS name a 3.x build that has the nogui
# display, and run the models sapphire_rapids and arrow_lake.
set -euo pipefail
source "$(dirname "$0")/cpp_common.sh"

for package in bochs bochs-term bochsbios vgabios isolinux syslinux-common xorriso cpio; do
  dpkg -s "$package" > /dev/null 2>&1 || need "$package-is-missing" "$package"
done
build static -DCMAKE_BUILD_TYPE=Release -DCMAKE_EXE_LINKER_FLAGS=-static

# A bootable image whose first and only process is the test program.
cd "$scratch"
mkdir iso
apt-get download -qq "$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends: linux-image/ {print $2}')" 2> /dev/null
dpkg-deb --fsys-tarfile linux-image*.deb | tar -xO --wildcards './boot/vmlinuz-*' > iso/linux
strip -o init "$builds/static/packages/onnx-light-cpu/onnx_light_cpu_tests"
echo init | cpio --quiet -o -H newc > iso/initrd
cp /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 iso
# Bochs reports a size for the compact XSAVE formats that Linux rejects, and AVX with it.
echo "default linux initrd=initrd console=ttyS0 quiet mitigations=off cryptomgr.notests clearcpuid=xsaves,xsavec,fsrm,pku" \
  > iso/isolinux.cfg
xorriso -as mkisofs -quiet -o boot.iso -b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table iso 2> /dev/null
echo continue > commands
display=term command=(bochs-bin -rc commands)
[ -z "${BOCHS:-}" ] || display=nogui command=("$BOCHS")

for model in ${@:-corei7_skylake_x tigerlake}; do
  SECONDS=0
  : > serial
  cat > bochsrc << CONFIG
cpu: model=$model, ips=200000000
megs: 1024
ata0-master: type=cdrom, path=boot.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=serial
display_library: $display
speaker: enabled=0
log: bochs.log
CONFIG
  TERM=vt100 "${command[@]}" -q -f bochsrc < /dev/null > bochs.out 2>&1 &
  emulator=$!
  # The kernel panics when its first process ends, and prints the exit status.
  while kill -0 "$emulator" 2> /dev/null && ! grep -q "Kernel panic" serial && [ "$SECONDS" -lt 1800 ]; do sleep 1; done
  sleep 1
  kill -9 "$emulator" 2> /dev/null || tail bochs.out
  wait "$emulator" 2> /dev/null || true
  sed '/Kernel panic/q' serial
  [ "$model" = arrow_lake ] && level=avx2 || level=avx512
  grep -q "SIMD level: $level" serial
  grep -q "exitcode=0x00000000" serial
  echo "$model passed in $SECONDS s"
done
