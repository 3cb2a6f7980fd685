# Each target makes the virtual environment that it needs. Only Python and Rust must be installed.

PYTHON ?= python3
BIN := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
SOURCES := Cargo.toml Cargo.lock pyproject.toml $(shell find src -name '*.rs')

.PHONY: demo test test-torch test-arm test-valgrind lint docs bench

demo: .venv-demo/installed
	.venv-demo/$(BIN)/cnnrs demo

test: .venv/installed
	cargo test --release --locked
	.venv/$(BIN)/pytest

# The tests and the docs' pages that need PyTorch, which is too large for the other environments.
test-torch: .venv-torch/installed
	CNNRS_NO_SKIPS=1 .venv-torch/$(BIN)/pytest -k torch

# The Rust tests on an emulated Arm CPU, with NEON. On x86-64 Debian this needs the packages qemu-user,
# gcc-aarch64-linux-gnu and libc6-dev-arm64-cross, and `rustup target add aarch64-unknown-linux-gnu`.
test-arm: export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER = aarch64-linux-gnu-gcc
test-arm: export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER = qemu-aarch64 -L /usr/aarch64-linux-gnu
test-arm:
	cargo test --release --locked --target aarch64-unknown-linux-gnu --lib --tests

# Valgrind has no AVX-512, so this covers AVX2 and SSE2.
test-valgrind: export CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER = valgrind --quiet --error-exitcode=1
test-valgrind:
	cargo test --release --locked --lib --test every_operator -- kernels ops reference

lint: .venv/installed
	cargo fmt --check
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	PYO3_PYTHON=$(CURDIR)/.venv/$(BIN)/python cargo clippy --locked --all-targets --all-features -- -D warnings
	cargo clippy --manifest-path fuzz/Cargo.toml -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --locked --no-deps
	.venv/$(BIN)/ruff check
	.venv/$(BIN)/ruff format --check
	.venv/$(BIN)/mypy

# Any warning fails the build, as a broken link or an error in the tutorial does.
docs: .venv-docs/installed
	.venv-docs/$(BIN)/sphinx-build -M html docs target/docs --fresh-env --fail-on-warning --quiet
	@echo "The manual is in target/docs/html/index.html"

# The peers are several gigabytes, so they stay out of the other environments.
bench: .venv-peers/installed
	.venv-peers/$(BIN)/python benches/compare.py $(ARGS)

.venv-demo/installed: WANTED = --editable .
.venv/installed: WANTED = --editable ".[all]" --group test --group lint
.venv-docs/installed: WANTED = --editable ".[plot,sklearn]" --group docs
.venv-torch/installed: WANTED = --editable ".[all]" --group torch
.venv-peers/installed: WANTED = --editable ".[download,plot]" --group peers

%/installed: $(SOURCES)
	$(PYTHON) -m venv $*
	$*/$(BIN)/python -m pip install --quiet "pip>=25.1"
	@echo "Installing into $*. The first build takes a few minutes."
	$*/$(BIN)/python -m pip install --quiet $(WANTED)
	touch $@
