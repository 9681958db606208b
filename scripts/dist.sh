#!/bin/sh
# Builds the release archives and their checksums.
#
#   scripts/dist.sh [VERSION [SYSTEM/ARCH...]]
#
# The version defaults to git's description of the checkout, and the folder is
# $DIST, or dist/. Needs go, tar, zip, and sha256sum or shasum.
set -eu

cd "$(dirname "$0")/.."
version=${1:-$(git describe --tags --always --dirty 2>/dev/null || echo devel)}
case $version in
*[!A-Za-z0-9._+-]*)
	echo "dist.sh: the version '$version' may hold only letters, digits and . _ + -" >&2
	exit 2
	;;
esac
[ $# -eq 0 ] || shift
[ $# -gt 0 ] || set -- linux/amd64 linux/arm64 windows/amd64 darwin/amd64 darwin/arm64

mkdir -p "${DIST:=dist}"
out=$(cd "$DIST" && pwd)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir "$stage/archives"

for target; do
	system=${target%/*} arch=${target#*/}
	name=lockstep-$version-$system-$arch
	echo "$name" >&2
	mkdir "$stage/$name"
	cp -R LICENSE README.md docs "$stage/$name/"
	# The baseline instruction sets: the program finds faster ones as it starts.
	CGO_ENABLED=0 GOOS=$system GOARCH=$arch GOAMD64=v1 GOARM64=v8.0 go build -trimpath \
		-ldflags "-s -w -X github.com/lockstep/lockstep/internal/app/cli.Version=$version" \
		-o "$stage/$name/" ./cmd/lockstep ./cmd/ref
	if [ "$system" = windows ]; then
		(cd "$stage" && zip -qr "archives/$name.zip" "$name")
	else
		tar -C "$stage" -czf "$stage/archives/$name.tar.gz" "$name"
	fi
done

cd "$stage/archives"
if command -v sha256sum >/dev/null; then sha256sum -- *; else shasum -a 256 -- *; fi >"$out/SHA256SUMS"
mv -- * "$out/"
