# make build   bin/sievefs
# make test    install what the tests need, then run them all
# make soak    run the model test with fresh seeds; SOAK_CHECKS says how many
# make lint    go vet and golangci-lint
# make dist    packages and tarballs in dist/
# make bench   compare with direct access and with other filesystems

VERSION ?= $(shell scripts/version)
DIST ?= dist
SOAK_CHECKS ?= 1000

# Mounting needs root. sudo would otherwise forget where Go and its modules come from.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=GOPROXY,GONOSUMDB,GOSUMDB,GOFLAGS)
AS_ROOT := $(SUDO) env PATH="$$PATH:/usr/sbin:/sbin"

UNIT_PACKAGES = $(shell go list ./... | grep -v '^sievefs/integration')
# The check of the manifests is a module of its own, to keep Kubernetes out of go.mod.
MODULES := . $(patsubst %/go.mod,%,$(wildcard deploy/*/go.mod))

.PHONY: build deps test soak lint dist bench clean

build:
	CGO_ENABLED=0 go build -trimpath -ldflags '-X main.version=$(VERSION)' -o bin/ ./cmd/sievefs

deps:
	$(SUDO) scripts/install-deps

# -count=1, because Go's test cache does not know that a test depends on the binary it builds.
test: deps
	$(AS_ROOT) go test -race $(UNIT_PACKAGES)
	set -e; for module in $(MODULES); do $(AS_ROOT) go test -C $$module -count=1 -timeout=20m ./...; done

soak: deps
	$(AS_ROOT) go test -count=1 -timeout=0 ./integration -run MatchesAPlainDirectory -rapid.seed=0 -rapid.checks=$(SOAK_CHECKS)

lint: bin/golangci-lint
	set -e; for module in $(MODULES); do (cd $$module && go vet ./... && $(CURDIR)/bin/golangci-lint run); done

bin/golangci-lint: tools/lint/go.mod tools/lint/go.sum
	go build -C tools/lint -o $(CURDIR)/bin/ tool

dist:
	scripts/dist $(VERSION) $(DIST)

bench: deps
	$(AS_ROOT) bench/run

clean:
	rm -rf bin dist
