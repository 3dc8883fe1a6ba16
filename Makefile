PYTHON ?= python3
BIN := .venv/bin
BUILD_INPUTS := pyproject.toml setup.py $(wildcard cython_kernels/*)

.PHONY: demo test lint variants notebooks benchmarks

demo: .venv/installed
	$(BIN)/python -m pgm_ext.demo

test: .venv/installed .venv/group-test
	$(BIN)/pytest -q -n auto

# cython-lint looks for pycodestyle on the PATH.
lint: .venv/installed .venv/group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	PATH="$(CURDIR)/$(BIN):$$PATH" cython-lint cython_kernels/*.p*
	$(BIN)/python -m mypy.stubtest --mypy-config-file pyproject.toml \
		$(patsubst cython_kernels/%.pyx,pgm_ext._kernels.%,$(wildcard cython_kernels/*.pyx))

variants: .venv/installed .venv/group-test
	set -e; \
	variants=$$($(BIN)/python -c 'from pgm_ext._kernels import cpu; print(*cpu.supported_variants())'); \
	for variant in $$variants; do \
		echo "Kernel tests under $$variant"; \
		PGM_EXT_SIMD=$$variant $(BIN)/pytest -q -n auto -m kernel; \
	done

notebooks: .venv/installed .venv/group-test
	PATH="$(CURDIR)/$(BIN):$$PATH" jupyter execute --timeout=300 tutorials/*.ipynb

benchmarks: .venv/installed .venv/group-test .venv/group-peers
	$(BIN)/python -m pip install --quiet --no-deps pgmax
	$(BIN)/python -m benchmarks $(TOPICS)

.venv/created:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	touch $@

.venv/installed: $(BUILD_INPUTS) | .venv/created
	$(BIN)/python -m pip install --quiet --editable '.[plot]'
	touch $@

.venv/group-%: pyproject.toml | .venv/created
	$(BIN)/python -m pip install --quiet --group $*
	touch $@
