# Every target sets up what it needs, in .venv. That takes a C++ compiler, and Python 3.11 or later
# for all but `demo`.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet
# A process for each core, up to 8. A file's tests stay together, since they share its fixtures.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n logical --maxprocesses 8 --dist loadfile
CORE := $(shell find cpp -type f -not -path 'cpp/example/*')
NATIVE := $(shell find cpp tests -name '*.h' -o -name '*.cpp' -o -name '*.cu')
CHECKS_OF_BUILDS := check-syntax check-macos check-arm64 check-oldest

.PHONY: demo test-quick test test-all lint format ffcv docs gallery $(CHECKS_OF_BUILDS)

demo: .venv/core
	$(BIN)/fovtransforms demo

# Some of every part, without the emulated kernels, which would have to be compiled.
test-quick: .venv/dev
	$(PYTEST) -m "not slow" -k "not cuda-on-host and not sixteen-lanes" @tests/quick.txt

test: .venv/dev
	$(PYTEST) -m "not slow"

test-all: .venv/dev
	$(PYTEST)

# Other compilers, systems and versions: see docs/deployment.md.
$(CHECKS_OF_BUILDS): check-%: .venv/dev
	.ci/check $*

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)

format: .venv/dev
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(NATIVE)

# Any warning is an error. The site starts at build/site/index.html.
docs: .venv/dev
	NO_MKDOCS_2_WARNING=1 PATH=$(abspath $(BIN)):$$PATH mkdocs build

gallery: .venv/dev
	$(BIN)/python docs/make_gallery.py
	PYTHONPATH=tests $(BIN)/python -m manual.tutorial

# Needs OpenCV's and TurboJPEG's headers: see docs/data.md. Without it, FFCV's tests are skipped.
ffcv: .venv/dev
	$(INSTALL) assertpy fastargs terminaltables
	$(INSTALL) --no-deps ffcv==1.0.2

.venv/torch:
	$(PYTHON) -m venv .venv
	$(INSTALL) "setuptools>=70.1" "torch>=2.11" torchvision
	touch $@

# Without isolation, the build reuses this torch and recompiles only what has changed.
.venv/core: .venv/torch setup.py setup.cfg $(CORE)
	$(INSTALL) --no-build-isolation --editable .
	touch $@

# --no-deps keeps out an OpenCV that needs a display, and torchattacks' outdated pins.
.venv/dev: .venv/core
	$(INSTALL) --no-build-isolation --editable ".[dev]" numba scikit-image
	$(INSTALL) --no-deps imagecorruptions-imaug torchattacks==3.5.1
	touch $@
