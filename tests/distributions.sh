#!/bin/sh
# Installs a wheel, the sdist and the committed tree, each into a clean environment, and runs the demo there.
set -eu
root=$(pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# Shared, so that the dependencies are compiled once.
export CARGO_TARGET_DIR="$root/target"
unset VIRTUAL_ENV PYO3_PYTHON

.venv/bin/maturin build --release --out "$work/dist"
.venv/bin/maturin sdist --out "$work/dist"
cd "$work"
for source in "$work"/dist/*.whl "$work"/dist/*.tar.gz "git+file://$root"; do
    "$root/.venv/bin/python" -m venv --clear environment
    environment/bin/pip install -q "$source"
    environment/bin/mqttstash demo > printed
    grep -q '805 stashed' printed
    environment/bin/python -c 'import importlib.util; assert importlib.util.find_spec("pytest_mqttstash")'
    echo "ok: $source"
done
