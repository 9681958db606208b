GENERATORS := amd64 arm64 bindings gpu

.PHONY: build test generate lint dist

build:
	CGO_ENABLED=0 go build -o bin/ ./cmd/...

# Tests that need a missing driver or model skip; `go test -v` says why.
test:
	scripts/test.sh

# Needs glslang-tools, spirv-tools, libvulkan-dev and opencl-c-headers.
generate:
	set -e; for generator in $(GENERATORS); do go run ./gen/$$generator; done

lint:
	go vet ./...
	golangci-lint run

dist:
	scripts/dist.sh $(VERSION)
