#!/usr/bin/env bash
# Runs a static Linux program on an x86 CPU that Bochs emulates, for the instructions
# that qemu lacks. It boots a kernel, prints the program's output, and exits as that did.
#
#   CGO_ENABLED=0 go test -exec "$PWD/scripts/bochs.sh arrow_lake" ./kernels/cpu
#
# The model arrow_lake has AVX-VNNI and no AVX-512; tigerlake has AVX-512 with VNNI and
# VBMI. Linux does not boot on sapphire_rapids. The program gets a copy of ./testdata,
# the variables RAPID_* and GODEBUG, and no input.
#
# It needs Debian 13's bochs, bochs-term, bochsbios, vgabios, isolinux, syslinux-common,
# genisoimage, cpio, busybox-static and linux-image-cloud-amd64. BOCHS names another
# program of Bochs 3, and KERNEL another image than /vmlinuz.
set -euo pipefail

die() {
	echo "bochs.sh: $*" >&2
	exit 1
}

(($# >= 2)) || die "usage: scripts/bochs.sh MODEL PROGRAM [ARGUMENT...]"
model=$1 program=$2 bochs=${BOCHS:-bochs} kernel=${KERNEL:-/vmlinuz}
shift 2
for tool in "$bochs" busybox cpio genisoimage; do
	command -v "$tool" >/dev/null || die "$tool is missing; the head of this script says what it needs"
done
[[ -r $kernel ]] || die "$kernel cannot be read; set KERNEL to an x86-64 Linux image"

work=$(mktemp -d)
trap 'kill -KILL $(jobs -p) 2>/dev/null || true; rm -rf "$work"' EXIT
mkdir -p "$work"/{cd,root/{dev,proc,sys,tmp,work}}

# Each serial port ends in a file: the kernel's console, the program's output, and its status.
cp "$(command -v busybox)" "$work/root/busybox"
cp "$program" "$work/root/program"
[[ ! -d testdata ]] || cp -RL testdata "$work/root/work"
variables=()
for name in "${!RAPID_@}" "${!GODEBUG@}"; do variables+=("$name=${!name}"); done
cat >"$work/root/init" <<EOF
#!/busybox sh
/busybox mount -t proc proc /proc
mount -t devtmpfs dev /dev; mount -t sysfs sys /sys
for port in 1 2; do stty -F /dev/ttyS\$port 115200 raw; done
cd /work
env ${variables[*]@Q} /program ${*@Q} </dev/null >/dev/ttyS1 2>&1
echo \$? >/dev/ttyS2
poweroff -f
EOF
chmod +x "$work/root/init"
(cd "$work/root" && find . | cpio --quiet -o -H newc) >"$work/cd/initrd"

cp "$kernel" "$work/cd/linux"
cp /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 "$work/cd"
# Bochs lacks the registers behind fsrm and aperfmperf, and Linux crashes on the first. Its
# TSC counts instructions, whatever CPUID says. The last line only spares the boot some work.
options=(
	console=ttyS0,115200 quiet panic=-1 reboot=triple
	clearcpuid=fsrm,aperfmperf tsc_early_khz=200000
	mitigations=off nokaslr cryptomgr.notests init_on_alloc=0
)
echo "default linux initrd=initrd ${options[*]}" >"$work/cd/isolinux.cfg"
genisoimage -quiet -b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table -o "$work/cd.iso" "$work/cd"

cat >"$work/bochsrc" <<EOF
cpu: model=$model, ips=200000000, reset_on_triple_fault=0
memory: guest=1024, host=1024
romimage: file=\$BXSHARE/BIOS-bochs-latest, options=fastboot
vgaromimage: file=/usr/share/vgabios/vgabios.bin
display_library: term
vga: update_freq=1
sound: driver=dummy
ata0-master: type=cdrom, path=$work/cd.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=$work/console
com2: enabled=1, mode=file, dev=$work/output
com3: enabled=1, mode=file, dev=$work/status
panic: action=fatal
error: action=ignore
EOF
touch "$work"/{console,output,status}
TERM=vt100 "$bochs" -q -f "$work/bochsrc" </dev/null >"$work/log" 2>&1 &
tail -n +1 -f --pid=$! "$work/output" &
wait

if [[ ! -s $work/status ]]; then
	tail -n 30 "$work/log" "$work/console" >&2
	die "the emulated machine stopped before $program ended"
fi
exit "$(<"$work/status")"
