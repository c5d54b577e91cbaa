# Go cross-compiles, so no stage runs under emulation.
FROM --platform=$BUILDPLATFORM golang:1.27 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH
RUN mkdir -p /out/data && GOOS=$TARGETOS GOARCH=$TARGETARCH scripts/build.sh /out/sidepost

FROM gcr.io/distroless/static:nonroot
COPY --from=build /out/sidepost /sidepost
COPY --from=build --chown=65532:65532 /out/data /data
ENV SIDEPOST_DATA_DIR=/data
ENV SIDEPOST_HEALTH_ADDRESS=:9085
# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
VOLUME /data
EXPOSE 9085
ENTRYPOINT ["/sidepost"]
