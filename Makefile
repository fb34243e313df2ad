PYTHON ?= python3
BIN := .venv/bin
SOURCES := Cargo.toml Cargo.lock $(shell find $(wildcard src crates) -name '*.rs' -o -name Cargo.toml)
LOWEST := target/lowest
WHEEL := target/wheel
BUNDLE := python/mqttstash/explorer/static/page.js
# Installed without its dependencies: it asks for paho-mqtt 1, which the payload classes that we use do not need.
SPARKPLUG := 'pysparkplug==0.6.*'

# One interpreter for every cargo command, or each would rebuild PyO3.
export PYO3_PYTHON := $(abspath $(BIN)/python)
# The system's OpenSSL, where there is one, spares the first build minutes. Wheels carry their own.
ifeq ($(shell pkg-config --atleast-version=3 openssl 2>/dev/null && echo found),found)
export OPENSSL_NO_VENDOR ?= 1
endif
export VIRTUAL_ENV := $(abspath .venv)
export MATURIN_NO_MISSING_BUILD_BACKEND_WARNING := 1

.PHONY: setup demo test lint lint-other-systems docs soak spark test-firefox test-brokers test-lowest test-wheel test-arm test-dist bench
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

# Needs micromamba.
lint-other-systems: .venv/built .venv/group-lint .venv/group-test
	tests/other_systems.sh
	$(BIN)/mypy --platform win32
	$(BIN)/mypy --platform darwin

docs: .venv/built .venv/group-docs
	$(BIN)/sphinx-build -q -E --fail-on-warning docs target/manual

# The fault tests at full length.
soak: .venv/built .venv/group-test
	SEEDS=1000000 cargo test --workspace --release --locked --test simulation --test fuzz
	$(BIN)/pytest -m soak --soak -s --timeout 3600

# Needs Java.
spark: .venv/built .venv/group-test .venv/group-spark
	$(BIN)/pytest tests/spark --timeout 900

# Needs Debian's firefox-esr, and micromamba.
test-firefox: .venv/built .venv/group-test .venv/group-firefox $(BUNDLE)
	tests/brokers/install.sh geckodriver
	$(BIN)/pytest tests/firefox

# Needs Debian, micromamba, and Node.js 20 with npm.
test-brokers: .venv/built .venv/group-test
	PYTHON=$(PYTHON) tests/brokers/install.sh all
	$(BIN)/pytest tests/brokers --brokers all $(PYTEST_ARGS)

# The suite with each dependency at the lowest version that we allow.
# The editable install is only a path and entry points, so a copy of it spares a second build.
test-lowest: .venv/built $(LOWEST)/installed $(BUNDLE)
	cp -r .venv/lib/python*/site-packages/mqttstash* $(LOWEST)/lib/python*/site-packages
	$(LOWEST)/bin/pytest $(or $(PYTEST_ARGS),-n 2)

# The suite against what users install: the wheel, which carries its own OpenSSL.
test-wheel: .venv/group-build $(BUNDLE)
	rm -rf $(WHEEL)/dist
	env -u OPENSSL_NO_VENDOR $(BIN)/maturin build --release --target-dir $(WHEEL)/build --out $(WHEEL)/dist
	$(PYTHON) -m venv --clear $(WHEEL)/venv
	$(WHEEL)/venv/bin/pip install -q --upgrade 'pip>=25.1'
	$(WHEEL)/venv/bin/pip install -q --group test $(WHEEL)/dist/*.whl
	$(WHEEL)/venv/bin/pip install -q --no-deps $(SPARKPLUG)
	$(WHEEL)/venv/bin/pytest -n 2 $(PYTEST_ARGS)

test-arm: .venv/built .venv/group-test $(BUNDLE)
	tests/arm.sh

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

.venv/group-test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q --group test
	$(BIN)/pip install -q --no-deps $(SPARKPLUG)
	touch $@

# A newer pyparsing warns about the oldest matplotlib, and the tests take warnings for errors.
$(LOWEST)/installed: pyproject.toml tests/lowest_versions.py
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install -q --upgrade 'pip>=25.1'
	$(LOWEST)/bin/python tests/lowest_versions.py > $(LOWEST)/requirements.txt
	$(LOWEST)/bin/pip install -q -r $(LOWEST)/requirements.txt --group test 'pyparsing<3.3'
	$(LOWEST)/bin/pip install -q --no-deps $(SPARKPLUG)
	touch $@

.venv/built: $(SOURCES) .venv/group-build
	$(BIN)/maturin develop --release
	touch $@
