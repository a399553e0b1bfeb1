PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
EVERYTHING := --editable '.[local,ui,studio,otel,dask,parquet,postgres,dev]'

.PHONY: demo test lint studio browser postgres

demo: .venv/.local
	$(BIN)/burnish demo

# Three workers keep two cores busy, since many tests wait for a server or a process.
test: .venv/.dev browser postgres
	env -u PYTHONDONTWRITEBYTECODE $(BIN)/pytest -n 3 --dist loadfile $(TESTS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

studio: .venv/.dev
	LANGGRAPH_CLI_NO_ANALYTICS=1 LANGGRAPH_NO_VERSION_CHECK=true $(BIN)/langgraph dev --no-reload $(FLAGS)

# The report's tests need Chromium: the one on PATH, else the system's package, else Playwright's.
browser: .venv/.dev
	@command -v chromium || command -v chromium-browser || command -v google-chrome \
	  || { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -y -qq chromium >/dev/null; } \
	  || $(BIN)/playwright install chromium

# The registry's tests start a PostgreSQL of their own, from programs that tests/support/postgres.py finds.
postgres: .venv/.dev
	@$(BIN)/python -m tests.support.postgres 2>/dev/null \
	  || { [ "$$(id -u)" = 0 ] && apt-get update -qq \
	       && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq postgresql >/dev/null; \
	       $(BIN)/python -m tests.support.postgres; }

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("burnish needs Python 3.11 or later; try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.local: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing burnish and the embedded model's runtime into .venv"
	$(PIP) --editable '.[local]'
	@touch $@

# uv is much the quicker, but pip knows of any mirror that pip was set up with.
.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing burnish, its extras and the test tools into .venv"
	$(PIP) uv
	$(BIN)/uv pip install --quiet --python .venv --constraint constraints.txt $(EVERYTHING) \
	  || $(PIP) $(EVERYTHING)
	@touch $@ .venv/.local
