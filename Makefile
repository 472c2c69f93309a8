PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
WINE_DIR ?= build/wine
PYTHONS_DIR ?= build/pythons
OLDEST ?= 3.10
NEWEST ?= 3.14
GPU_DRIVERS_DIR ?= build/gpu-drivers

.PHONY: demo test test-long test-windows test-oldest test-newest test-dist test-gpu-drivers
.PHONY: alike dist bench stress pyopencl-suite snapshot drivers

demo: $(VENV)/.with-demo
	@$(BIN)/python -m tools.prepare demo
	@$(BIN)/python -m tools.demo

test: drivers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python -m pytest -n 4 --dist worksteal $(ARGS)

# Whole applications, frozen apps, installed copies, earlier releases and many kills.
test-long: drivers
	$(BIN)/python -m tools.prepare long
	$(BIN)/python -m pytest -n 4 --dist worksteal --part long $(ARGS)

# Wine's Python cannot write to a file, so its output goes through a pipe.
test-windows:
	tools/wine-setup $(WINE_DIR)
	bash -o pipefail -c '$(WINE_DIR)/python -m pytest -n 2 @tests/windows.txt "$$@" </dev/null 2>&1 | cat' \
		- $(ARGS); status=$$?; $(WINE_DIR)/stop; exit $$status

# These two run on the drivers that are here, as after `make test`.
test-oldest:
	$(call test-python,$(OLDEST),lowest-direct)

test-newest:
	$(call test-python,$(NEWEST),highest)

define test-python
tools/python-setup $(PYTHONS_DIR)/$(1)-$(2) $(1) $(2)
PROGCACHE_TEST_PREFIX=$(abspath $(VENV)) $(PYTHONS_DIR)/$(1)-$(2)/bin/python -m pytest -n 3 \
	--part all @tests/pythons.txt $(ARGS)
endef

dist: $(VENV)/.with-dist
	@$(BIN)/python -m tools.dist

# The files in dist/, installed as users would. Needs micromamba, and root for an AArch64 system.
test-dist: drivers dist
	$(BIN)/python -m tools.prepare dist
	PROGCACHE_TEST_REQUIRE_ALL=1 $(BIN)/python -m pytest -n 2 tests/dist/check_*.py $(ARGS)

# AMD's ROCm and Mesa's Radeon driver, which need no GPU. Needs root. The layer is compiled first,
# because one that the Debian folder compiled may need a newer C library than this machine has.
test-gpu-drivers: $(VENV)/.with-dev
	$(BIN)/python -c "from progcache import layer; assert layer.library()"
	tools/gpu-drivers-setup $(GPU_DRIVERS_DIR)
	PROGCACHE_TEST_REQUIRE_ALL=1 PROGCACHE_TEST_DRIVERS=rocm,radeon $(GPU_DRIVERS_DIR)/python \
		-m pytest -n 2 -p no:cacheprovider --part all tests/drivers -k "rocm or radeon" $(ARGS)

bench: drivers
	$(BIN)/python -m benchmarks $(ARGS)

# Generated programs on every driver that computes here, and the tests' repeats on further drivers.
# Mesa 25 is in the Debian folder of test-gpu-drivers, which needs root.
alike: drivers
	$(BIN)/python -m tools.prepare alike
	$(BIN)/python -m tools.alike $(ARGS)
ifeq ($(ARGS),)
	$(BIN)/python -m tools.alike --variables
	$(BIN)/python -m pytest -n 4 --dist worksteal --part repeats
	tools/gpu-drivers-setup $(GPU_DRIVERS_DIR)
	$(GPU_DRIVERS_DIR)/python -m tools.alike --drivers rusticl
	$(GPU_DRIVERS_DIR)/python -m tools.alike --drivers rusticl --variables
endif

stress: drivers
	$(BIN)/python -m tools.stress $(ARGS)

pyopencl-suite: drivers
	$(BIN)/python -m tests.layer.pyopencl_suite $(ARGS)

snapshot: $(VENV)/.with-dev
	$(BIN)/python -m progcache.store.migrate > progcache/store/snapshot.sql

drivers: $(VENV)/.with-dev
	@$(BIN)/python -m tools.prepare test $(filter --brief,$(ARGS))

# Compiling every module of the test libraries takes longer than compiling those in use.
$(VENV)/.with-dev: PIP_FLAGS := --no-compile

$(VENV)/.with-%: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q $(PIP_FLAGS) -e ".[$*]"
	@touch $@
