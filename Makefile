# Every target sets up what it needs, in .venv.
PYTHON ?= python3
PROMPT ?= What does examples/note.txt say?
SCHEDULES ?= 100000
FUZZ ?= bash stream journal template globs gitignore
SECONDS_EACH ?= 180
BIN := .venv/bin

.PHONY: run test lint format test-services services soak fuzz bench conformance docs picture fixtures wheel clean

# The prompt goes by environment, so that no shell or make syntax in it is acted on.
run: export RUN_PROMPT = $(value PROMPT)
run: .venv/.run
	@$(BIN)/python scripts/first_run.py "$$RUN_PROMPT"

test: .venv/.test
	$(BIN)/pytest -q -n auto --maxprocesses 8

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.lint
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

# Against a real model, Redis, Temporal, S3, MCP servers and Chromium (which must be on the PATH).
test-services: .venv/.test .venv/.run
	$(BIN)/python tests/support/services.py install
	$(BIN)/pytest -q -m service --durations 10

services: .venv/.test .venv/.run
	$(BIN)/python tests/support/services.py install
	$(BIN)/python tests/support/services.py start

soak: .venv/.test
	cd tests && ../$(BIN)/python -m simulation.soak --schedules $(SCHEDULES) --jobs $$(getconf _NPROCESSORS_ONLN)

fuzz: .venv/.test
	$(BIN)/pip install -q --group fuzz
	cd tests && for name in $(FUZZ); do ../$(BIN)/python -m fuzz $$name $(SECONDS_EACH) || exit; done

bench: .venv/.test
	$(BIN)/python -m compileall -q agentctl core shell
	cd tests && ../$(BIN)/python -m bench $(BENCH)

# The protocols' own suites. They need git, Node 22 and a network. The docs list the cases that are known to fail.
conformance: .venv/.test .conformance/a2a-tck/.venv/bin/pytest
	-npx -y @modelcontextprotocol/conformance@0.1.16 client --suite all --timeout 1200000 \
	  --command "$(BIN)/python tests/conformance/mcp_client.py"
	$(BIN)/python tests/conformance/a2a_tck.py .conformance/a2a-tck

.conformance/a2a-tck/.venv/bin/pytest:
	rm -rf .conformance/a2a-tck
	git clone -q https://github.com/a2aproject/a2a-tck .conformance/a2a-tck
	cd .conformance/a2a-tck && git checkout -q 357c4a8 && $(PYTHON) -m venv .venv && .venv/bin/pip install -q -e .

docs: .venv/.test
	cd tests && ../$(BIN)/python -m support.generated

picture: .venv/.test
	$(BIN)/python tests/support/picture.py fixtures/demo.agent.jsonl docs/picture.svg

fixtures: .venv/.test .venv/.run
	cd tests && ../$(BIN)/python -m support.recording $(NAMES)

wheel: .venv/.base
	$(BIN)/pip wheel -q --no-deps -w dist .

clean:
	rm -rf .venv .services .conformance .import_linter_cache dist .hypothesis .mypy_cache .pytest_cache .ruff_cache

.venv/.base:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "agentctl needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q 'pip>=25.1'
	@touch $@

.venv/.run: pyproject.toml | .venv/.base
	$(BIN)/pip install -q -e '.[local]'
	@touch $@

.venv/.test: pyproject.toml | .venv/.base
	$(BIN)/pip install -q -e '.[local,mcp,memory,otel,pdf,redis,s3,temporal,a2a,acp,web]' --group test
	$(BIN)/python -m compileall -q agentctl core shell
	@touch $@

.venv/.lint: .venv/.test
	$(BIN)/pip install -q --group lint
	@touch $@
