#!/bin/sh
# Builds the static binary of the image and the archives, for GOOS and GOARCH.
# Run it from the repository's root: scripts/build.sh OUTPUT
set -eu

# The tag drops the storage client's gRPC balancers; Sidepost uploads over HTTP.
CGO_ENABLED=0 exec go build -trimpath -tags disable_grpc_modules -ldflags='-s -w' \
	-o "${1:?usage: scripts/build.sh OUTPUT}" ./cmd/sidepost
