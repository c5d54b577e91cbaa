#!/bin/sh
# Writes an archive for each target, and their checksums, to $DIST/VERSION.
# DIST defaults to dist in the repository. Needs tar, zip, and sha256sum.
set -eu

version=${1:?usage: scripts/release.sh VERSION [OS/ARCH...]}
shift
[ $# -gt 0 ] || set -- linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64

root=$(cd "$(dirname "$0")/.." && pwd)
out=${DIST:-$root/dist}/$version
mkdir -p "$out"
out=$(cd "$out" && pwd)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
cd "$root"

for target; do
	os=${target%/*} arch=${target#*/}
	name=sidepost_${version}_${os}_$arch
	mkdir "$stage/$name"
	cp -R LICENSE README.md CHANGELOG.md docs "$stage/$name"
	GOOS=$os GOARCH=$arch scripts/build.sh "$stage/$name/" # Go names the file, with .exe for Windows
	if [ "$os" = windows ]; then
		(cd "$stage" && zip -qr - "$name") >"$out/$name.zip"
	else
		tar -C "$stage" -czf "$out/$name.tar.gz" "$name"
	fi
done

cd "$out"
sha256sum sidepost_* >checksums.txt
cat checksums.txt
