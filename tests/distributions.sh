#!/bin/sh
# Installs a wheel, the sdist and the committed tree, each into a clean environment, and runs the demo and the
# explorer there.
set -eu
root=$(pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# Shared, so that the dependencies are compiled once.
export CARGO_TARGET_DIR="$root/target/wheel/build"
export XDG_STATE_HOME="$work/state"
# As for users, the wheel carries its own OpenSSL.
unset VIRTUAL_ENV PYO3_PYTHON OPENSSL_NO_VENDOR

.venv/bin/maturin build --release --out "$work/dist"
.venv/bin/maturin sdist --out "$work/dist"
cd "$work"
for source in "file://$(echo "$work"/dist/*.whl)" "file://$(echo "$work"/dist/*.tar.gz)" "git+file://localhost$root"; do
    "$root/.venv/bin/python" -m venv --clear environment
    environment/bin/pip install -q "mqttstash[explore] @ $source"
    environment/bin/mqttstash demo > printed
    grep -q '805 stashed' printed
    environment/bin/python -c 'import importlib.util; assert importlib.util.find_spec("pytest_mqttstash")'
    environment/bin/python - <<'PYTHON'
import subprocess
import urllib.request

command = ["environment/bin/mqttstash", "demo", "--explore", "--port", "0"]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
    try:
        address = next(line for line in server.stdout if "?token=" in line).strip()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert b"Copy as Python" in direct.open(address.replace("/?", "/page.js?"), timeout=60).read()
    finally:
        server.terminate()
PYTHON
    echo "ok: $source"
done
