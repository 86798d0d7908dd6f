PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --no-compile --constraint .ci/constraints.txt
# pip would compile on one core, and the packages' own tests too. A few files are not valid Python.
COMPILE := $(BIN)/python -m compileall -qq -j 0 -x '/tests?/' .venv/lib || true
FLOORS := $(CURDIR)/.venv/floors
CORE := advisor cli exporters monitoring pipeline profiling readers recording reports runtime_metrics \
	telemetry
laid_over = rm -rf $(FLOORS)/over && $(FLOORS)/bin/pip install --quiet --no-deps --target $(FLOORS)/over $(1) \
	&& PYTHONPATH=$(FLOORS)/over $(FLOORS)/bin/pytest -m 'not e2e' tests/frameworks

.PHONY: demo test test-long e2e lint wheel bench scoreboard tune ecosystem floors gpu gpu-wheels

demo: .venv/demo
	$(BIN)/stepscope run examples/train_attention.py

# Three workers fill two cores, since many tests wait.
test: .venv/dev
	$(BIN)/python -m compileall -q src instrumentation exporters
	$(BIN)/pytest --numprocesses 3 --dist worksteal

test-long: .venv/dev
	$(BIN)/pytest --numprocesses 2 -m long

e2e: .venv/dev
	.ci/install-servers
	$(BIN)/pytest -m e2e tests/e2e

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel:
	PYTHON=$(PYTHON) .ci/check-wheel

bench: .venv/bench
	$(BIN)/python benchmarks/overhead.py
	$(BIN)/python benchmarks/one_job.py
	$(BIN)/python benchmarks/long_runs.py

scoreboard: .venv/dev
	$(BIN)/python benchmarks/scoreboard/run.py

tune: .venv/dev
	$(BIN)/python benchmarks/tune/run.py

ecosystem: .venv/ecosystem/installed
	.venv/ecosystem/bin/python benchmarks/ecosystem/run.py

# Run it with the oldest Python: `make floors PYTHON=python3.10`. The later lines try the oldest
# releases that do not fit into one environment with the others. Without `USE_TF`, Transformers 4
# asks for Keras 2. This pytest would give a removed folder's name to the next test.
floors: export USE_TF = 0
floors: $(FLOORS)/installed
	$(FLOORS)/bin/pytest -m 'not e2e' tests/frameworks
	$(FLOORS)/bin/pytest -o tmp_path_retention_policy=all $(addprefix tests/,$(CORE))
	$(call laid_over,keras==3.10.0) -k 'keras_jax or (test_keras and jax) or dispatch or be_counted'
	$(call laid_over,tensorflow-cpu==2.18.0 keras==3.5.0) -k test_tensorflow
	$(call laid_over,ai-edge-litert==2.1.3) -k test_litert

# With a network. For another machine, add such as FOR='--python-version 3.12 --only-binary :all:'.
gpu-wheels:
	$(PYTHON) -m pip download --quiet --dest .gpu/wheels --constraint .ci/constraints.txt $(FOR) \
		'.[gpu]' pytest hatchling

# With no network, and with the PyTorch that PYTHON has.
gpu: .gpu/wheels
	$(PYTHON) -m venv --clear --without-pip .gpu/venv
	$(PYTHON) -c 'import site; print(*site.getsitepackages(), sep="\n")' \
		> "$$(echo .gpu/venv/lib/*/site-packages)/system.pth"
	.gpu/venv/bin/python -m pip install --quiet --no-index --find-links .gpu/wheels \
		--ignore-installed '.[gpu]' pytest
	.gpu/venv/bin/python benchmarks/gpu.py; measured=$$?; \
		PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 .gpu/venv/bin/python -m pytest -m gpu -rs tests/gpu \
		&& exit $$measured

.gpu/wheels:
	$(MAKE) gpu-wheels

.venv/demo: pyproject.toml .ci/constraints.txt
	test -d $(BIN) || $(PYTHON) -m venv .venv
	$(INSTALL) --editable '.[demo]'
	$(COMPILE)
	touch $@

.venv/dev: .venv/demo .ci/requirements.txt
	$(INSTALL) --requirement .ci/requirements.txt
	$(INSTALL) --compile --no-deps --upgrade --target .venv/distro opentelemetry-distro
	$(INSTALL) --compile --no-deps --upgrade --target .venv/others opentelemetry-util-http \
		$(addprefix opentelemetry-instrumentation-,dbapi logging sqlite3 threading urllib)
	$(COMPILE)
	touch $@

# Apart, and with only what it needs here, so that the peer's pins do not change the environment.
.venv/bench: .venv/dev
	$(INSTALL) --compile --no-deps --upgrade --target .venv/peers traceml-ai==0.5.0 nvidia-ml-py
	touch $@

# An environment of its own: these libraries need torchvision, and so another build of PyTorch.
.venv/ecosystem/installed: pyproject.toml benchmarks/ecosystem/requirements.txt
	test -d $(@D) || $(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable . --requirement benchmarks/ecosystem/requirements.txt
	touch $@

$(FLOORS)/installed: pyproject.toml .ci/floors.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --editable . --requirement .ci/floors.txt
	$(@D)/bin/pip install --quiet --no-deps --target $(@D)/distro opentelemetry-distro==0.66b0
	touch $@
