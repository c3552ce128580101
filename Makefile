POLICY ?= booking-api
STORE ?= local
PORT ?= 10000

# Tools that are already on PATH come first.
export PATH := $(PATH):/usr/sbin:$(CURDIR)/.tools/bin
# The scripts and the tests look for the build here.
export CARGO_TARGET_DIR := $(CURDIR)/target
NEED := python3 scripts/tools.py
VENV := .tools/venv/bin
TEST := cargo test --locked --features cli

.PHONY: build run test test-wasm test-clients test-deploy test-versions fuzz lint bench dist examples

build:
	@$(NEED) wasm32-wasip1
	cargo build --locked --release --lib --target wasm32-wasip1

run: build
	@$(NEED) envoy $(if $(filter redis,$(STORE)),redis-server)
	cargo build --locked --features cli
	@exec python3 scripts/run.py "$(POLICY)" "$(STORE)" "$(PORT)"

# ONLY=word runs the tests with that word in their names.
test: build
	@$(NEED) envoy redis-server
	$(TEST) --lib --test command --test envoy -- $(ONLY)
