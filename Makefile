PYTHON ?= python3
BIN := .venv/bin
SOAK_SECONDS ?= 60
DJANGO_BIN = $(patsubst %/django-admin,%,$(firstword $(wildcard $(BIN)/django-admin .venv/django/bin/django-admin)))

.PHONY: run test lint bench soak clean

run: .venv/installed-http,tasks
	$(BIN)/qd serve --http 127.0.0.1:7780 $(ARGS)

# Many tests wait for a process or a timer, so it takes three to keep two cores busy. The rough clients run
# alone, since beside two other tests the daemon takes even those that keep up for too slow.
test: .venv/installed-dev
ifdef ARGS
	$(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)
else
	$(BIN)/python -m pytest -n 3 --dist loadfile --ignore tests/test_rough_clients.py
	$(BIN)/python -m pytest tests/test_rough_clients.py
endif

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(if $(DJANGO_BIN),$(DJANGO_BIN)/mypy --config-file= --strict --cache-dir .django_mypy_cache client/qd_client/django,@echo "no types checked in qd_client.django: it needs Python 3.12")
	$(BIN)/lint-imports

bench: .venv/installed-bench
	$(BIN)/python -m bench $(ARGS)

soak: .venv/installed-dev
	$(BIN)/python -m tests.simulation --seconds $(SOAK_SECONDS) $(ARGS)

clean:
	rm -rf .venv dist .*_cache .hypothesis

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
