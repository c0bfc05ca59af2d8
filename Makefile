# Extra flags for go test, as in: make test TESTFLAGS='-run Priority -v'
TESTFLAGS =
# The brokers that "make test" starts, by default all. Tests that need another are skipped.
BROKERS =
# The fuzz tests that "make fuzz" runs, as a pattern for PACKAGE:NAME, and the inputs for each.
FUZZ = .
FUZZRUNS = 100000

MODULES = . internal/interop

LINT_VERSION = v2.15.0
LINT_DIR = $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/polyjms/golangci-lint-$(LINT_VERSION)

.PHONY: build test fuzz vet lint clean

## build: put jmsctl and devbroker in bin/
build:
	go build -o bin/ ./cmd/...

## test: run every test with the race detector, on real brokers of its own
test:
	go build -o bin/ ./cmd/devbroker
	MODULES='$(MODULES)' BROKERS='$(BROKERS)' .ci/test $(TESTFLAGS)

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
