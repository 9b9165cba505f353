# Every target sets up what it needs. `make help` lists them.

VENV ?= .venv
BENCH ?= throughput
PY := $(VENV)/bin/python
PYTEST := $(PY) -m pytest
# A distribution's own Python comes first. It is built with optimisations that pyenv leaves out.
PYTHON ?= $(shell for python in /usr/bin/python3.1[1-3] python3 python3.13 python3.12 python3.11; do \
	$$python -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)

# RocksDB and Kafka spend much of a short test syncing files, so those go in memory where there is room.
IN_MEMORY = $(shell findmnt -nbo AVAIL,OPTIONS /dev/shm 2>/dev/null | \
	awk '$$1 > 8e9 && !/noexec/ { print "TMPDIR=/dev/shm"; exit }')
PYTEST_IN_MEMORY = $(IN_MEMORY) $(PYTEST) -q -o tmp_path_retention_count=1
PARALLEL_PYTEST = $(PYTEST_IN_MEMORY) --dist worksteal

# These install Tailrace or start brokers of their own, and do not mind a busy machine.
STANDALONE := $(addprefix tests/integration/,cli/test_install.py cli/test_dev.py dev/test_jvm.py)

# Some machines set this. Every process that a test starts would then compile the whole package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test quick lint format unit conformance integration cluster gitops bench images push release dashboards browser
.PHONY: test-live test-standalone test-computing

help:
	@sed -n 's/^\([a-z]*\):.*## \(.*\)/\1|\2/p' Makefile | awk -F '|' '{ printf "make %-12s %s\n", $$1, $$2 }'

demo: SHELL := bash
demo: $(VENV)/.dev ## count the words of the docs, or of TEXT=path [ENCODING=name], on a real Kafka
	@set -o pipefail; \
	if [ -n "$$TEXT" ]; then texts=("$${TEXT/#\~\//$$HOME/}"); else texts=(README.md docs/*.md); fi; \
	$(PY) -m tailrace dev examples/wordcount/streamapp.yaml --once --json --partitions 1 \
		$${ENCODING:+--encoding "$$ENCODING"} "$${texts[@]/#/--input=text-input=}" | $(PY) examples/wordcount/top.py

# The live cluster often waits, so all that can bear load runs beside it. Tests with short sessions then run alone.
test: $(VENV)/.test ## every check and every tier of tests
	@$(MAKE) --no-print-directory --jobs=3 --output-sync=recurse test-live test-standalone test-computing
	$(PARALLEL_PYTEST) -n 3 tests/integration $(addprefix --ignore=,$(STANDALONE))

# As a prerequisite, `browser` would have GNU Make 4.3 hold this job back until one of the other two had ended.
test-live:
	@$(MAKE) --no-print-directory browser
	$(PYTEST) -q -rs tests/cluster/live

test-standalone:
	$(PYTEST_IN_MEMORY) $(STANDALONE)
	$(PYTEST) -q -rs tests/cluster --ignore=tests/cluster/live

test-computing:
	@nice $(MAKE) --no-print-directory --jobs=1 lint unit conformance

quick: $(VENV)/.test ## the unit tests and examples, without the slow ones and on fewer drawn inputs
	$(PARALLEL_PYTEST) -n 2 -m 'not slow' --hypothesis-profile=quick tests/unit examples

lint: $(VENV)/.test ## ruff, mypy and the import layers
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy
	$(PY) -m mypy -p tools
	$(VENV)/bin/lint-imports --no-logo

format: $(VENV)/.test ## fix what ruff can
	$(PY) -m ruff check --fix .
	$(PY) -m ruff format .

unit: $(VENV)/.test ## tests that need nothing outside
	$(PARALLEL_PYTEST) -n 2 tests/unit examples

conformance: $(VENV)/.test ## the same topologies on Java's Kafka Streams
	$(PARALLEL_PYTEST) -n 2 tests/conformance

integration: $(VENV)/.test browser ## tests on a real Kafka
	$(PARALLEL_PYTEST) -n 3 tests/integration

cluster: $(VENV)/.test browser ## tests on a real Kubernetes
	$(PYTEST) -q -rs tests/cluster

gitops: $(VENV)/.test ## the manual's health checks under Argo CD's and Flux's code; needs Go, and is not in `make test`
	$(PYTEST) -q tests/gitops

bench: $(VENV)/.test ## BENCH=throughput (the default), ordering, limits, soak, failover, queries or operator, with ARGS=...
	$(PY) -m benchmarks.$(BENCH) $(ARGS)

images: $(VENV)/.dev ## the runtime and operator images, with docker, podman or buildah
	$(PY) -m tools.images build

push: $(VENV)/.dev ## publish them to REGISTRY=..., and print the helm install line
	$(PY) -m tools.images push --registry "$(REGISTRY)"

release: $(VENV)/.dev ## publish both images for x86 and Arm, and the chart, to REGISTRY=...
	$(PY) -m tools.release

dashboards: $(VENV)/.test ## generate the chart's Grafana dashboards
	$(PY) -m tools.dashboards

# The console's tests drive Chromium. Only root on a Debian-like system gets it installed unasked.
browser:
	@if ! command -v chromium >/dev/null && [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
		echo "Installing Chromium"; apt-get update -qq && \
		DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends chromium >/dev/null; fi

# .dev and .test each record that the extra of that name is installed.
$(VENV)/.dev $(VENV)/.test: $(VENV)/.%: pyproject.toml constraints.txt
	@test -n "$(PYTHON)" || { echo "Python 3.11 or later is needed, with venv. Name one with PYTHON=path." >&2; exit 1; }
	@echo "Installing tailrace[$*] in $(VENV)" >&2
	@test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
	@$(PY) -m pip install --quiet --no-compile --disable-pip-version-check -c constraints.txt -e '.[$*]'
	@touch $@
