#!/usr/bin/env bash
# Lints the Rust for Windows and macOS, without linking it. Needs micromamba, and OpenSSL's headers.
set -euo pipefail
cd "$(dirname "$0")/.."
place=$PWD/target/other-systems
mkdir -p "$place/openssl/lib"
touch "$place/openssl/lib/"{libssl,libcrypto}.{lib,a}

# C is not compiled. Only OpenSSL's build script needs an answer, which it gets from the preprocessor.
cat >"$place/cc" <<'END'
#!/bin/sh
for source; do case $source in *expando.c) exec cc -E "$source" ;; esac; done
END
cat >"$place/ar" <<'END'
#!/bin/sh
for file; do case $file in *.a) exec touch "${file#-out:}" ;; esac; done
END
chmod +x "$place/cc" "$place/ar"

targets=(x86_64-pc-windows-msvc aarch64-apple-darwin)
[ -d "$place/rust" ] || micromamba create -q -y -p "$place/rust" --override-channels -c conda-forge rust "${targets[@]/#/rust-std-}"
for target in "${targets[@]}"; do
    PATH=$place/rust/bin:$PATH TARGET_CC=$place/cc TARGET_AR=$place/ar PYO3_CROSS_PYTHON_VERSION=3.11 \
        OPENSSL_NO_VENDOR=1 OPENSSL_INCLUDE_DIR=/usr/include OPENSSL_LIB_DIR=$place/openssl/lib \
        cargo clippy --workspace --locked --target "$target" --target-dir "$place/build" -- -D warnings
done
