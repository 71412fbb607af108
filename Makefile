export CGO_ENABLED ?= 0

LINT_VERSION := v2.15.0
NFPM_VERSION := v2.48.0
MODULES := $(patsubst %/go.mod,%,$(wildcard examples/*/go.mod fixtures/etcd/*/go.mod))
BENCH_DIR ?= bin/bench
FUZZ_TIME ?= 10m
SWEEP_TRIALS ?= 5000

.PHONY: build demo test race sweep fuzz vet lint bench dist clean

build:
	go build -o bin/etcdrescue ./cmd/etcdrescue

demo: build
	scripts/demo

# The fixtures' own tests come first, and build the servers for all the others.
test:
	go test -timeout 60m ./fixtures
	go test -timeout 60m ./...
	go test -C examples/reset -timeout 30m ./...

race:
	CGO_ENABLED=1 go test -race -timeout 90m ./...

sweep:
	SWEEP_TRIALS=$(SWEEP_TRIALS) go test -count=1 -timeout 0 -v -run Sweep ./...

fuzz:
	scripts/fuzz $(FUZZ_TIME)

vet:
	go vet -tags man ./...
	for module in . $(MODULES); do go vet -C $$module ./... || exit; done

lint: bin/$(LINT_VERSION)/golangci-lint
	$(abspath $<) run --build-tags man
	for module in . $(MODULES); do (cd $$module && $(abspath $<) run) || exit; done

bench: build bin/etcdutl bin/readall $(BENCH_DIR)/kubernetes $(BENCH_DIR)/small-keys
	go build -o bin/run-bench ./scripts/bench
	bin/run-bench -dir $(BENCH_DIR)/kubernetes -key /registry/pods/namespace-00/object-000000 -targets
	bin/run-bench -dir $(BENCH_DIR)/small-keys -key /devices/00/000000001 -rounds 3

dist: bin/$(NFPM_VERSION)/nfpm
	NFPM=$(abspath $<) scripts/dist

clean:
	rm -rf bin dist

bin/$(LINT_VERSION)/golangci-lint:
	GOBIN=$(abspath $(@D)) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

bin/$(NFPM_VERSION)/nfpm:
	GOBIN=$(abspath $(@D)) go install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)

bin/etcd:
	go build -C fixtures/etcd/3.7 -o $(abspath $@) .

bin/etcdutl:
	go build -C fixtures/etcd/3.7 -o $(abspath $@) tool

bin/readall: scripts/bench/readall/main.go
	go build -o $@ ./scripts/bench/readall

$(BENCH_DIR)/kubernetes: | bin/etcd
	go run ./scripts/bench/fill -etcd bin/etcd -dir $@

$(BENCH_DIR)/small-keys: | bin/etcd
	go run ./scripts/bench/fill -etcd bin/etcd -dir $@ -small-keys
