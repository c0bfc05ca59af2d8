# Extra flags for go test, as in: make test TESTFLAGS='-run Priority -v'
TESTFLAGS =
# The brokers that "make test" and "make bench" start, by default all. What needs another is skipped.
BROKERS =
# The fuzz tests that "make fuzz" runs, as a pattern for PACKAGE:NAME, and the inputs for each.
FUZZ = .
FUZZRUNS = 100000

# Extra flags for "make bench", as in: make bench BENCHFLAGS='-backend rabbitmq -size 1024'
BENCHFLAGS =

MODULES = . internal/interop

LINT_VERSION = v2.15.0
LINT_DIR = $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/polyjms/golangci-lint-$(LINT_VERSION)

.PHONY: build test bench fuzz vet lint clean

## build: put jmsctl and devbroker in bin/
build:
	go build -o bin/ ./cmd/...

## test: run every test with the race detector, on real brokers of its own
test:
	go build -o bin/ ./cmd/devbroker
	MODULES='$(MODULES)' BROKERS='$(BROKERS)' .ci/with-brokers .ci/test $(TESTFLAGS)

## bench: run polyjms and its rivals on real brokers of its own, and write bench.jsonl
bench:
	go build -o bin/ ./cmd/devbroker
	go build -C internal/interop -o ../../bin/ ./bench
	BROKERS='$(or $(BROKERS),artemis rabbitmq kafka)' .ci/with-brokers bin/bench -o bench.jsonl $(BENCHFLAGS)

## fuzz: run each fuzz test under the coverage-guided fuzzer
fuzz:
	.ci/fuzz '$(FUZZ)' '$(FUZZRUNS)'

## vet: run go vet on every module
vet:
	for m in $(MODULES); do go vet -C $$m ./... || exit; done

## lint: run golangci-lint on every module, building it first if need be
lint:
	test -x '$(LINT_DIR)/golangci-lint' || GOBIN='$(LINT_DIR)' go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
	for m in $(MODULES); do (cd $$m && '$(LINT_DIR)/golangci-lint' run --allow-serial-runners ./...) || exit; done

## clean: remove bin/
clean:
	rm -rf bin
