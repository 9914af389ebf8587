PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadgroup

.PHONY: install demo demo-kubernetes control-plane promtool object-store oidc-provider test test-upgrades test-kubernetes test-browser test-lab test-s3 test-sign-on test-floors test-kubelet test-charts faults lint bench constraints

install: $(READY)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt \
		--editable . --group dev
	@touch $@

demo: install
	@$(BIN)/python -m examples.local.demo

demo-kubernetes: install control-plane
	@$(BIN)/python -m examples.kubernetes.demo

control-plane:  # needs micromamba
	@scripts/install_control_plane.sh

promtool:  # needs Debian
	@scripts/unpack_debian.sh .tools/prometheus prometheus

object-store:  # needs micromamba
	@scripts/install_object_store.sh

oidc-provider:  # needs micromamba
	@scripts/install_oidc_provider.sh

test: install
	$(PYTEST) -m "not kubernetes and not browser and not lab and not s3 and not sign_on and not upgrade"

test-upgrades: install  # needs a full clone
	$(PYTEST) --dist loadfile -m "upgrade and not kubernetes"

test-kubernetes: install control-plane
	$(PYTEST) -m kubernetes

test-browser: install  # needs Chromium
	$(PYTEST) -m "browser and not kubernetes and not sign_on"

test-lab: install  # needs root
	scripts/install_debian.sh iproute2
	PYTHON=$(PYTHON) scripts/install_torch.sh
	$(BIN)/pytest tests/docs/test_lab_tutorial.py

test-s3: install object-store
	$(BIN)/pytest tests/files/test_s3.py

test-sign-on: install oidc-provider  # needs Chromium
	$(BIN)/pytest tests/sign_on

test-floors: install
	scripts/check_floors.sh

test-kubelet: install control-plane  # needs root
	scripts/install_kubelet_rig.sh
	$(BIN)/python -m tests.kubelet tests/kubelet/test_jobs.py tests/kubelet/test_tunnels.py tests/kubelet/test_files.py

test-charts: install control-plane  # needs root
	scripts/install_kubelet_rig.sh
	scripts/install_debian.sh nftables
	scripts/build_image.sh rig.invalid/dispatcher:0.1.0 .tools/dispatcher.tar
	$(BIN)/python -m tests.kubelet tests/kubelet/test_charts.py

faults: install  # 10,000 seeds
	$(BIN)/python -m tests.faults

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/generate_api.py --check

bench: install control-plane
	$(BIN)/python -m benchmarks

constraints:  # pins what `make install` installs
	$(BIN)/uv pip compile --quiet --universal --no-header --no-annotate --python-version 3.11 \
		pyproject.toml --group dev --output-file constraints.txt
