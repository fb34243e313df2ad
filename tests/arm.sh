#!/usr/bin/env bash
# Builds the wheel for Linux on Arm, and runs the demo and the core of the suite on it under qemu.
# Needs micromamba, and Debian's qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross.
set -euo pipefail
cd "$(dirname "$0")/.."
place=$PWD/target/arm
conda() { micromamba create -q -y --override-channels -c conda-forge "$@"; }
[ -d "$place/rust" ] || conda -p "$place/rust" rust=1.95 rust-src=1.95
[ -d "$place/root" ] || conda -p "$place/root" --platform linux-aarch64 python=3.12 libstdcxx

# conda-forge has no standard library of this version for Arm, so it is built too.
rm -rf "$place/dist"
env -u PYO3_PYTHON -u OPENSSL_NO_VENDOR PATH="$place/rust/bin:$PATH" RUSTC_BOOTSTRAP=1 \
    CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
    .venv/bin/maturin build --release --target aarch64-unknown-linux-gnu -Z build-std \
    --target-dir "$place/build" --out "$place/dist"

install() {
    .venv/bin/pip install -q --no-warn-conflicts --upgrade --target "$place/root/lib/python3.12/site-packages" \
        --python-version 3.12 --only-binary :all: --platform={manylinux2014,manylinux_2_{17..36}}_aarch64 "$@"
}
install "$place"/dist/*.whl aiohttp cbor2 hypothesis matplotlib msgpack paho-mqtt pandas polars protobuf pyarrow trustme \
    pytest pytest-{asyncio,timeout,xdist}
install --no-deps 'pysparkplug==0.6.*'

# It names itself as the interpreter, so that child processes run under qemu as well.
python=$place/root/bin/python-under-qemu
cat >"$python" <<END
#!/bin/sh
exec qemu-aarch64 -L /usr/aarch64-linux-gnu -0 "$python" "$place/root/bin/python3.12" "\$@"
END
chmod +x "$python"

"$python" -m mqttstash demo
ARM_PYTHON=$python .venv/bin/pytest tests/arm
[ $# -gt 0 ] || set -- tests/read/test_{read,where,series,aggregates,decoders,sparkplug,episodes}.py \
    tests/record/test_{record,broker,tls}.py tests/store/test_{stash,journal,index,archive}.py
# One test counts the process's memory, which here is the emulator's. Another starts too many processes to end in time.
CC=aarch64-linux-gnu-gcc "$python" -m pytest -n 2 --timeout 1200 -k 'not holds_no_descriptors and not before_any_file_operation' "$@"
