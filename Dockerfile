ARG GO_IMAGE=golang:1.26

FROM ${GO_IMAGE} AS build
WORKDIR /src
COPY . .
ARG VERSION=0.0.0
ENV CGO_ENABLED=0 GOFLAGS=-ldflags=-X=main.version=${VERSION}
# The exec form lets GO_IMAGE be an image with Go and nothing else.
RUN ["go", "build", "-trimpath", "-o", "/out/", "./cmd/sievefs"]

# As root, sievefs mounts without a helper program, so the binary is all that it needs.
FROM scratch
COPY --from=build /out/sievefs /usr/bin/sievefs
ENTRYPOINT ["/usr/bin/sievefs"]
