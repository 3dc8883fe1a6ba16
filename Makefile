PYTHON ?= python3
BIN := .venv/bin
KERNELS := $(wildcard cython_kernels/*.pyx cython_kernels/*/*.p*)
BUILD_INPUTS := pyproject.toml setup.py $(KERNELS)

.PHONY: demo test lint variants notebooks docs sanitize lowest aarch64 benchmarks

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
	PATH="$(CURDIR)/$(BIN):$$PATH" cython-lint $(KERNELS)
	$(BIN)/python -m mypy.stubtest --mypy-config-file pyproject.toml \
		$(subst /,.,$(basename $(wildcard pgm_ext/_kernels/*.pyi)))

variants: .venv/installed .venv/group-test .venv/group-build
	set -e; \
	variants=$$($(BIN)/python -c 'from pgm_ext._kernels import cpu; print(*cpu.supported_variants())'); \
	for variant in $$variants; do \
		echo "Kernel tests under $$variant"; \
		export PGM_EXT_SIMD=$$variant; \
		$(BIN)/python setup.py --quiet build_ext --inplace; \
		$(BIN)/pytest -q -n auto -m kernel; \
	done

notebooks: .venv/installed .venv/group-test
	PATH="$(CURDIR)/$(BIN):$$PATH" jupyter execute --timeout=300 tutorials/*.ipynb

docs: .venv/installed .venv/group-docs
	$(BIN)/mkdocs build

# The kernel tests with bounds checks and AddressSanitizer (GCC on Linux), on a copy of the sources.
SANITIZED := build/sanitized
sanitize: export PGM_EXT_SIMD = native
sanitize: .venv/installed .venv/group-test .venv/group-build
	mkdir -p $(SANITIZED)
	git ls-files | tar -cT - | tar -xC $(SANITIZED)
	cd $(SANITIZED) && PGM_EXT_CHECKED=1 CFLAGS=-fsanitize=address \
		$(CURDIR)/$(BIN)/python setup.py --quiet build_ext --inplace
	cd $(SANITIZED) && ASAN_OPTIONS=detect_leaks=0 \
		LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
		$(CURDIR)/$(BIN)/python -m pytest -q -n auto -m kernel

# The tests with the oldest release of each dependency that pyproject.toml allows.
LOWEST := build/lowest
lowest: .venv/installed
	$(PYTHON) -m venv $(LOWEST)
	sed -n '/^dependencies/,/^.dependency-groups/p' pyproject.toml | grep -o '"[^"]*>=[0-9.]*' \
		| sed 's/"//; s/\[.*\]//; s/>=/==/' > $(LOWEST)/pins.txt
	$(BIN)/python -m pip --python $(LOWEST) install --quiet -r $(LOWEST)/pins.txt --group test
	$(LOWEST)/bin/python -m pytest -q -n auto

aarch64: .venv/group-build
	.ci/aarch64

benchmarks: .venv/installed .venv/group-test .venv/group-peers
	$(BIN)/python -m pip install --quiet --no-deps pgmax
	$(BIN)/python -m benchmarks $(TOPICS)

.venv/created:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	touch $@

# For this CPU alone. A plain `pip install` builds every variant.
.venv/installed: $(BUILD_INPUTS) | .venv/created
	PGM_EXT_SIMD=native $(BIN)/python -m pip install --quiet --no-compile --editable '.[plot]'
	touch $@

.venv/group-%: pyproject.toml | .venv/created
	$(BIN)/python -m pip install --quiet --group $*
	touch $@
