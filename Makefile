SHELL := bash
.SHELLFLAGS := -eo pipefail -c

.PHONY: build test race portable generate lint dist

build:
	CGO_ENABLED=0 go build -o bin/ ./cmd/...

# -v, less its noise, so that a test which lacks a driver or a model says why it skipped.
test:
	go test -v -timeout 25m ./... | grep -vE '^=== |^ *--- PASS|^PASS$$|no test files|\[rapid\] OK'

race:
	go test -race -short -timeout 15m . ./ref/cpu ./internal/{decode/engine,app/server,file/hub}
	go test -race -short -timeout 15m ./conformance -run 'TestLoad|TestPreemption|TestChoices|TestALostDevice'

portable:
	scripts/portable.sh

generate:
	for generator in amd64 arm64 bindings gpu; do go run ./gen/$$generator; done

lint:
	go vet ./...
	golangci-lint run

dist:
	scripts/dist.sh $(VERSION)
