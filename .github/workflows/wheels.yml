name: wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    name: ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64 }
          - { runner: ubuntu-24.04-arm, target: aarch64 }
          - { runner: macos-15-intel, target: x86_64 }
          - { runner: macos-15, target: aarch64 }
          - { runner: windows-2025, target: x64 }
          # mpi4py has no wheel for this system.
          - { runner: windows-11-arm, target: aarch64, extras: "plot,tiff,heic,mat,objects,download,onnx,sklearn" }
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      # On the Arm runners, this is what runs the NEON kernels' own tests.
      - run: cargo test --release --locked
      # One abi3 wheel serves Python 3.11 and every later version.
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: auto
          args: --release --locked --out dist
      - name: Install the wheel
        run: |
          python -m pip install --upgrade "pip>=25.1"
          wheels=(dist/*.whl)
          python -m pip install --prefer-binary "${wheels[0]}[${{ matrix.extras || 'all' }}]" --group test
      # The package's source is under python/, so the tests can only import the wheel.
      - run: python -m pytest
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.runner }}
          path: dist

  sdist:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          args: --out dist
      - name: Build from the archive, and train
        run: |
          python -m pip install dist/*.tar.gz
          cnnrs demo
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist
