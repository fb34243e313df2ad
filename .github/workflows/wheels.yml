name: wheels

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: bash .ci/run

  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - run: npm ci --omit=dev --ignore-scripts && npm run build
        working-directory: web
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --out dist
          manylinux: "2_28"
          # For OpenSSL's build.
          before-script-linux: dnf install -y perl-core
      - if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install -y mosquitto mosquitto-clients
      - if: runner.os == 'macOS'
        run: brew install mosquitto && echo "$(brew --prefix)/sbin" >> "$GITHUB_PATH"
      - run: python -m pip install --upgrade pip && python -m pip install --group test dist/*.whl
      - run: python -m pip install --no-deps 'pysparkplug==0.6.*'
      - run: mqttstash demo && pytest
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}
          path: dist
