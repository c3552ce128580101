POLICY ?= booking-api
# local or redis. By default it is local, unless a shipped policy needs Redis.
STORE ?=
PORT ?= 10000
# Most tests wait more than they work.
THREADS ?= 8
FUZZ_RUNS ?= 100000
FUZZ_SEED ?= 1
# With `dev`, the package takes the unoptimised command, which saves minutes. With `test`, it takes the one that the tests
# have built, and so do `run` and `demo`.
COMMAND_PROFILE ?= release

# Tools that are already on PATH come first.
export PATH := $(PATH):/usr/sbin:$(CURDIR)/.tools/bin
# The scripts and the tests look for the build here.
export CARGO_TARGET_DIR := $(CURDIR)/target
NEED := python3 scripts/tools.py
TEST := cargo test --locked --workspace --no-fail-fast
PYTEST := .tools/venv/bin/python -m pytest --disable-plugin-autoload -p no:cacheprovider
# What ships names no one's home folder in its panic messages.
ANONYMOUS := --remap-path-prefix=$(or $(CARGO_HOME),$(HOME)/.cargo)=cargo
RELEASE := RUSTFLAGS="$(ANONYMOUS)" cargo
# With SIMD, the module copies and searches 16 bytes at a time.
MODULE_CODE := -Ctarget-feature=+simd128
# It inlines little but what asks for that, and leaves the unrolling of loops to V8. Level `s` for the core would
# cost 8 % more instructions.
MODULE_CODE += $(addprefix -Cllvm-args=-,inlinedefault-threshold=70 inlinehint-threshold=250 unroll-runtime=false unroll-allow-partial=false)
MODULE_RELEASE := RUSTFLAGS="$(ANONYMOUS) $(MODULE_CODE)" cargo
# Envoy compiles the module at each start, in a time that follows its code's size. These take a fifth off that time,
# for about 1 % of a request's CPU. The linker would otherwise pad each address and each call to five bytes.
SMALL_MODULE := -Copt-level=s -Cllvm-args=-inline-threshold=25 -Cllvm-args=-inlinehint-threshold=50
SMALL_MODULE += -Clink-arg=--compress-relocations
CLIENTS := examples/clients
FUZZER := --manifest-path tests/fuzz/Cargo.toml

TEST_TOOLS := envoy redis-server redis-oldest curl
WASM_TOOLS := node wasm-runner
CLIENT_TOOLS := envoy redis-server curl jq go node npm node-packages python-packages
BROWSER_TOOLS := envoy redis-server chromium node npm axe-core python-packages
DEPLOY_TOOLS := envoy redis-server curl jq skopeo promtool python-packages etcd kube-apiserver kubectl
MESH_TOOLS := envoy redis-server python-packages etcd kube-apiserver kube-controller-manager kubectl helm
MESH_TOOLS += docker-registry skopeo bwrap ip iptables openssl
LINTERS := luacheck shellcheck go node npm node-packages python-packages actionlint

.PHONY: build command debug-command run demo tools test-binaries test test-floods test-envoy test-command test-unit test-races test-wasm test-clients test-deploy test-install test-mesh test-versions fuzz
.PHONY: test-browser screenshot test-upgrade fuzzer lint lint-rust lint-fuzzer lint-others bench instructions profile test-instructions dist examples

build:
	@$(NEED) wasm32-wasip1
	$(MODULE_RELEASE) rustc --locked --release --package tollgate-module --lib --target wasm32-wasip1 -- $(SMALL_MODULE) $(MODULE_FLAGS)

# The module's last step uses one core, so the command is built beside it.
run:
	@$(MAKE) --no-print-directory -j2 build debug-command
	@exec python3 scripts/run.py "$(POLICY)" "$(STORE)" "$(PORT)"

# The console and the portal take the two ports after PORT.
demo:
	@$(MAKE) --no-print-directory -j2 build debug-command
	@exec python3 scripts/demo.py "$(PORT)"

debug-command:
ifeq ($(COMMAND_PROFILE),test)
	$(TEST) --test deploy --no-run
else
	cargo build --locked
endif

# Installs ahead what the tests and the linters would. It keeps out of target/, which a build may have locked.
tools:
	@env -u CARGO_TARGET_DIR $(NEED) c++ $(LINTERS) $(TEST_TOOLS) $(WASM_TOOLS) $(CLIENT_TOOLS) $(BROWSER_TOOLS) $(DEPLOY_TOOLS) envoy-newest valgrind

# Builds ahead what the targets below would, so that they can then run side by side.
test-binaries:
	$(TEST) --lib --test product --test clients --test deploy --bench bench --no-run

# ONLY=word runs the tests with that word in their names.
# The tests in Envoy mostly wait, so the others run beside them. The unit tests have no deadline, and take what is left.
test: build
	@$(NEED) $(TEST_TOOLS)
	$(TEST) --lib --test product --no-run
	@$(MAKE) --no-print-directory --keep-going --output-sync -j3 test-unit test-envoy test-command \
		PRIORITY="nice -n 19" FIRST=$(if $(ONLY),,test-floods)

# These flood an Envoy at the default timeout. They run first, since other tests could keep it from the CPU for seconds.
FLOODS := isolation::
test-floods: build
	@$(NEED) $(TEST_TOOLS)
	$(TEST) --test product -- --test-threads 1 $(FLOODS)

test-envoy: build $(FIRST)
	@$(NEED) $(TEST_TOOLS)
	$(TEST) --test product -- --test-threads $(THREADS) --skip command:: $(or $(ONLY),--skip $(FLOODS))

test-command: build $(FIRST)
	@$(NEED) $(TEST_TOOLS)
	$(TEST) --test product -- --test-threads 3 --skip envoy:: $(ONLY)

# Needs no Envoy, no Redis and no module.
test-unit:
	$(PRIORITY) $(TEST) --lib -- $(ONLY)

# Every pair of operations on keys and tenants, interleaved at every step. `make test` takes only some pairs.
test-races:
	@$(NEED) redis-server
	$(TEST) --test product -- --ignored races::

# On wasip1 the runner would run nothing and say nothing, hence this target and the count.
test-wasm:
	@$(NEED) wasm32-unknown-unknown $(WASM_TOOLS)
	@mkdir -p target
	CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_RUNNER=wasm-bindgen-test-runner \
		cargo test --locked --profile dev --package tollgate-core --target wasm32-unknown-unknown | tee target/test-wasm.log
	@grep -q '^test result: ok\. [1-9]' target/test-wasm.log

test-clients: build
	@$(NEED) $(CLIENT_TOOLS)
	npm --prefix $(CLIENTS)/typescript run --silent build
	cd $(CLIENTS)/go && go build -buildvcs=false -o "$(CURDIR)/target/go-client" .
	$(TEST) --test clients

test-browser: build debug-command
	@$(NEED) $(BROWSER_TOOLS)
	PYTHONPATH=scripts $(PYTEST) tests/browser -k "$(ONLY)"

# The tests run without cargo, whose variables would make the `make run` inside them build some dependencies again.
test-deploy: build
	@$(NEED) $(DEPLOY_TOOLS)
	promtool check rules envoy/monitoring/alerts.yaml
	promtool test rules tests/deploy/alerts_test.yaml
	$(TEST) --test deploy --no-run --message-format=json-render-diagnostics > target/deploy.json
	$(MAKE) dist debug-command
	"$$(jq -r 'select(.target.name == "deploy").executable' target/deploy.json)"

# The command installs from the repository's address, outside the checkout, and then follows the tutorial.
test-install: dist
	@$(NEED) envoy redis-server curl
	folder=$$(mktemp -d) && trap 'rm -rf "$$folder"' EXIT \
		&& (cd "$$folder" && cargo install --git "file://$(CURDIR)" --locked --debug --root .) \
		&& INSTALLED_IN="$$folder/bin" $(TEST) --test deploy -- tutorial::

# The programs are yours to bring: see docs/development.md. In their namespace, nothing but loopback can be reached.
MESH_PATHS := ISTIOD PILOT_AGENT ISTIO_SOURCE ENVOY_GATEWAY ENVOY_GATEWAY_SOURCE
test-mesh:
	@$(foreach name,$(MESH_PATHS),test -e "$($(name))" || { echo "Set $(name) to a path; see docs/development.md." >&2; exit 1; };)
	@$(NEED) $(MESH_TOOLS)
	$(MAKE) dist COMMAND_PROFILE=dev
	unshare --map-root-user --net --mount --pid --fork --kill-child --mount-proc \
		$(PYTEST) tests/mesh -k "$(ONLY)"

LAST_RELEASE := e51e0b5
# That release is built outside the checkout, whose workspace it would take for its own.
test-upgrade: build
	@$(NEED) envoy redis-server
	folder=$$(mktemp -d) && trap 'rm -rf "$$folder"' EXIT && git archive $(LAST_RELEASE) | tar -x -C "$$folder" \
		&& cd "$$folder" && export CARGO_TARGET_DIR="$(CURDIR)/.tools/last-release/target" \
		&& cargo rustc --locked --release --lib --crate-type cdylib --target wasm32-wasip1 && cargo build --locked --features cli
	$(TEST) --test upgrade -- --test-threads 1

# Each pair is ENVOY:REDIS_SERVER.
VERSIONS ?= envoy-oldest:redis-server envoy-oldest:valkey-server envoy-newest:redis-server envoy-newest:valkey-server
test-versions: build
	@$(NEED) redis-oldest curl $(subst :, ,$(VERSIONS))
	@set -e; for pair in $(VERSIONS); do \
		export ENVOY=$${pair%:*} REDIS_SERVER=$${pair#*:}; \
		$$ENVOY --version; $$REDIS_SERVER --version; \
		$(TEST) --test product -- --test-threads $(THREADS) --skip command:: $(ONLY); \
	done

# The count that is recorded is the pinned Envoy's, whichever is on PATH.
test-instructions:
	@$(NEED) envoy-newest
	ENVOY=envoy-newest $(MAKE) --no-print-directory instructions BENCH="--check --count envoy --only 'on Redis'"

# The flags are libFuzzer's coverage, which needs no nightly compiler.
HOST = $(shell rustc --print host-tuple)
COVERAGE := -Cpasses=sancov-module $(addprefix -Cllvm-args=-sanitizer-coverage-,level=4 inline-8bit-counters pc-table trace-compares)
# In a folder of its own, the fuzzer can build beside the tests without holding their lock.
FUZZ_BUILD = --locked --release --target $(HOST) --target-dir target/fuzzer --examples $(FUZZER)
fuzzer:
	@$(NEED) c++
	RUSTFLAGS="$(COVERAGE)" cargo build $(FUZZ_BUILD)

# With -j2, `slow` still has the machine to itself.
fuzz: $(addprefix fuzz-,resp framing request body upload policy slow)

# A seed gives the same inputs on each run: they are counted, not timed, and take no hints from comparisons, which see addresses.
fuzz-%: HINTS = $(if $(filter 0,$(FUZZ_SEED)),1,0)
# Those of `slow` are far larger.
fuzz-%: INPUTS = $(if $(filter slow,$*),$$(($(FUZZ_RUNS) / 50)),$(FUZZ_RUNS))
fuzz-%: fuzzer
	@mkdir -p target/fuzz/$*
	@RUST_BACKTRACE=0 FUZZ_TARGET=$* target/fuzzer/$(HOST)/release/examples/fuzz target/fuzz/$* tests/fuzz/seeds/$* \
		-runs=$(INPUTS) -reload=0 -use_cmp=$(HINTS) -seed=$(FUZZ_SEED) -timeout=10 -artifact_prefix=target/fuzz/ 2> target/fuzz/$*.log \
		|| { tail -n 30 target/fuzz/$*.log; exit 1; }
	@echo "$*: $$(tail -n 1 target/fuzz/$*.log)"

lint: lint-rust lint-fuzzer lint-others

lint-rust:
	@$(NEED) clippy rustfmt wasm32-wasip1 wasm32-unknown-unknown
	cargo fmt --all --check
	cargo check --locked --workspace
	python3 scripts/import_circles.py
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --package tollgate-module --lib --example ceiling --target wasm32-wasip1 -- -D warnings
	cargo clippy --locked --package tollgate-core --profile test --target wasm32-unknown-unknown -- -D warnings

# With the fuzzer's own flags, libFuzzer is compiled once for both.
lint-fuzzer:
	@$(NEED) clippy rustfmt c++
	cargo fmt --check $(FUZZER)
	RUSTFLAGS="$(COVERAGE)" cargo clippy $(FUZZ_BUILD) -- -D warnings

PYTHON_SOURCES := scripts examples/usage-receiver $(CLIENTS)/python
RUFF := --config scripts/ruff.toml $(PYTHON_SOURCES) tests
lint-others:
	@$(NEED) $(LINTERS)
	luacheck --quiet src --std lua51 --read-globals redis struct cjson KEYS ARGV
	luacheck --quiet benches --std luajit --globals init request done
	.tools/venv/bin/ruff check $(RUFF)
	.tools/venv/bin/ruff format --check $(RUFF)
	.tools/venv/bin/mypy --strict $(PYTHON_SOURCES)
	shellcheck --external-sources .ci/* $(CLIENTS)/shell/*.sh
	npm --prefix $(CLIENTS)/typescript run --silent lint
	cd $(CLIENTS)/go && go vet ./... && ! gofmt -l . | grep .
	actionlint .github/workflows/*.yml

# BENCH=--help lists the options. The load comes from wrk, so the harness needs no optimising.
bench: build command
	@$(NEED) envoy redis-server nginx wrk h2load time valgrind
	$(MODULE_RELEASE) build --locked --release --package tollgate-module --example ceiling --target wasm32-wasip1
	cargo bench --locked --profile test --bench bench -- $(BENCH)

# The same as `make bench BENCH="--parts instructions"`, without building and installing what only the other parts need.
instructions: build
	@$(NEED) envoy redis-server valgrind
	cargo test --locked --workspace --bench bench -- --parts instructions $(BENCH)

# The same code as `make build` makes, with its functions' names kept.
profile: MODULE_FLAGS = -Cstrip=debuginfo
profile: build
	@$(NEED) envoy redis-server valgrind
	python3 scripts/profile_module.py $(BENCH)

# Only the module is worth the minutes that optimising it as a whole takes.
command:
	$(RELEASE) build --locked --release --bin tollgate --config profile.release.lto=false --config profile.release.codegen-units=16

dist: build
ifeq ($(COMMAND_PROFILE),release)
	$(MAKE) command
	python3 scripts/dist.py target/release/tollgate
else
	$(MAKE) debug-command
	python3 scripts/dist.py target/debug/tollgate
endif

screenshot: build debug-command
	@$(NEED) envoy redis-server chromium python-packages
	.tools/venv/bin/python scripts/screenshot.py

# A rendered file's first line is the command that writes it.
examples:
	cargo build --locked
	@set -e; for file in $$(grep -rl '^# tollgate render' envoy); do \
		line=$$(head -n 1 $$file); env -i target/debug/$${line#??} --output $$file; sed -i "1i $$line" $$file; \
	done
