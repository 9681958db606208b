#!/usr/bin/env bash
# Checks that other CPUs and other builds give the same bits: the conformance
# suite on the CPU's tiers, and the committed digests of logits and of samplers.
#
#   scripts/portable.sh [TARGET...]
#
# It runs on x86-64 Linux with AVX2, and needs qemu-user-static. RAPID_CHECKS
# sets the number of random cases for each op, and RAPID_SEED their seed.
set -euo pipefail
cd "$(dirname "$0")/.."
export CGO_ENABLED=0 RAPID_CHECKS=${RAPID_CHECKS:-10}

targets=(arm64-i8mm arm64-sdot arm64-no-sdot avx2-only no-avx goamd64-v3 purego)
simd='TestCPU|TestEveryMultiplyKernel'
oracle='TestOracle/Digests'

# describe TARGET sets how it is built and run, which conformance tests it needs,
# and what it must choose. Targets that share a build share an oracle, which is
# slow to emulate, so only one of them holds it to the digests.
describe() {
	local -r arm=qemu-aarch64-static x86=qemu-x86_64-static
	build=(GOARCH=amd64 GOAMD64=v1) emulator=() tests="$simd|$oracle" products=
	case $1 in
	arm64-i8mm)
		build=(GOARCH=arm64) emulator=("$arm" -cpu 'max,sve=off,pauth=off') tiers=i8mm products=i8mm
		# Only its products differ from neon's, which has a target of its own.
		tests='TestCPU/i8mm/Ops/Multiply|TestCPU/i8mm/Ops/Experts|TestCPU/i8mm/Digests|TestEveryMultiplyKernel/i8mm'
		;;
	arm64-sdot) build=(GOARCH=arm64) emulator=("$arm" -cpu cortex-a76) tiers=neon products=sdot ;;
	arm64-no-sdot) build=(GOARCH=arm64) emulator=("$arm" -cpu cortex-a53) tiers=neon products=widening tests=$simd ;;
	avx2-only) emulator=("$x86" -cpu Haswell) tiers=avx2 tests=$simd ;;
	no-avx) emulator=("$x86" -cpu Nehalem) tiers= ;;
	goamd64-v3) build=(GOARCH=amd64 GOAMD64=v3) tiers=$(native_tiers) ;;
	purego) build+=(GOFLAGS=-tags=purego) tiers= ;;
	*) die "there is no target $1; choose among ${targets[*]}" ;;
	esac
}

die() {
	echo "portable.sh: $*" >&2
	exit 1
}

native_tiers() {
	local pair
	for pair in avx512:avx512_vnni avxvnni:avx_vnni avx512bw:avx512bw avx2:avx2; do
		if grep -qw "${pair#*:}" /proc/cpuinfo; then echo "${pair%:*}"; fi
	done | xargs
}

# The other conformance tests load GPU drivers, which would link the binary to a C
# library that the emulator does not have.
suite=(conformance/{cpu,oracle}_test.go $(go list -f '{{range .GoFiles}}conformance/{{.}} {{end}}' ./conformance))

# run TESTS PACKAGE... adds the tests' output to the log. Each test must exist.
run() {
	local name
	env "${build[@]}" go test -count=1 -v -exec "${emulator[*]}" -run "$@" >>"$log" 2>&1 || fail "$1 failed"
	for name in ${1//|/ }; do
		grep -qE -- "--- (PASS|SKIP): $name " "$log" || fail "there is no $name"
	done
}

# chose TEST NAMES checks the names of a test's subtests.
chose() {
	local names
	names=$(sed -nE "s|.*--- PASS: $1/(\w+) .*|\1|p" "$log" | xargs)
	[[ $names == "$2" ]] || fail "$1 ran on '$names', and not on '$2'"
}

fail() {
	cat "$log" >&2
	die "$target: $*"
}

check() {
	target=$1
	describe "$target"
	if ((${#emulator[@]})) && ! command -v "${emulator[0]}" >/dev/null; then
		die "$target needs ${emulator[0]}; install qemu-user-static"
	fi
	log=$(mktemp)
	trap 'rm -f "$log"' EXIT
	run "$tests" "${suite[@]}"
	chose TestCPU "$tiers"
	run TestDigests ./internal/decode/sample
	if [[ $products ]]; then
		run 'TestChoice|TestPackKernelsEqualPack|TestQuantizersEqualQuantize' ./kernels/cpu
		chose TestChoice "$products"
	fi
	echo "ok  $target: ${tiers:-scalar}${products:+ ($products)}, ${SECONDS}s"
}

if (($# == 1)); then
	check "$1"
else
	printf '%s\n' "${@:-${targets[@]}}" | xargs -n 1 -P "$(nproc)" scripts/portable.sh
fi
