PYTHON ?= python3
BIN := .venv/bin
SOURCES := Cargo.toml Cargo.lock $(shell find $(wildcard src crates) -name '*.rs' -o -name Cargo.toml)
BUNDLE := python/mqttstash/explorer/static/page.js

# One interpreter for every cargo command, or each would rebuild PyO3.
export PYO3_PYTHON := $(abspath $(BIN)/python)
# The system's OpenSSL, where there is one, spares the first build minutes. Wheels carry their own.
ifeq ($(shell pkg-config --atleast-version=3 openssl 2>/dev/null && echo found),found)
export OPENSSL_NO_VENDOR ?= 1
endif
export VIRTUAL_ENV := $(abspath .venv)
export MATURIN_NO_MISSING_BUILD_BACKEND_WARNING := 1

.PHONY: setup demo test lint docs soak spark test-brokers test-duckdb test-dist bench
.NOTPARALLEL:

# Without Node.js, all but the explorer works.
setup: .venv/built
	@$(MAKE) --silent $(BUNDLE) || echo "Built without the explorer, which needs Node.js 20."

demo: setup
	$(BIN)/mqttstash demo

test: lint docs
	cargo test --workspace --release --locked
	$(BIN)/pytest -n 2 $(PYTEST_ARGS)

lint: .venv/built .venv/group-lint .venv/group-test $(BUNDLE)
	cd web && npm run --silent lint
	cargo fmt --all --check
	cargo clippy --workspace --release --locked --all-targets -- -D warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest mqttstash._native --mypy-config-file pyproject.toml

docs: .venv/built .venv/group-docs
	$(BIN)/sphinx-build -q -E --fail-on-warning docs target/manual

# The fault tests at full length.
soak: .venv/built .venv/group-test
	SEEDS=1000000 cargo test --workspace --release --locked --test simulation --test fuzz
	$(BIN)/pytest -m soak --soak -s --timeout 3600

# Needs Java.
spark: .venv/built .venv/group-test .venv/group-spark
	$(BIN)/pytest tests/spark --timeout 900

# Needs Debian, micromamba, and Node.js 20 with npm.
test-brokers: .venv/built .venv/group-test
	PYTHON=$(PYTHON) tests/brokers/install.sh all
	$(BIN)/pytest tests/brokers --brokers all $(PYTEST_ARGS)

# The suite on the oldest duckdb wheel that we allow, and then on the newest.
test-duckdb: .venv/built .venv/group-test $(BUNDLE)
	$(BIN)/pip install -q duckdb==1.5.6
	$(BIN)/pytest; status=$$?; $(BIN)/pip install -q --upgrade 'duckdb<2.1' && exit $$status
	$(BIN)/pytest

# The wheel, the sdist and a git install, each in a clean environment.
test-dist: .venv/group-build $(BUNDLE)
	sh tests/distributions.sh

bench: .venv/built .venv/group-test .venv/group-bench $(BUNDLE)
	$(BIN)/python benches/run.py $(BENCH_ARGS)

web/node_modules/installed: web/package-lock.json
	cd web && npm ci --ignore-scripts
	touch $@

$(BUNDLE): web/node_modules/installed web/build.js $(shell find web/src -type f)
	cd web && npm run --silent build

$(BIN)/pip:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --upgrade 'pip>=25.1'

.venv/group-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q --group $*
	touch $@

# pysparkplug asks for paho-mqtt 1, which the payload classes that we use do not need.
.venv/group-test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q --group test
	$(BIN)/pip install -q --no-deps 'pysparkplug==0.6.*'
	touch $@

.venv/built: $(SOURCES) .venv/group-build
	$(BIN)/maturin develop --release
	touch $@
