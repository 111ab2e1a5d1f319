PYTHON ?= python3
LOGS ?= $(filter-out %/README.md,$(wildcard sample_logs/*))
PORT ?= 8501
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
TYPED := build/typed
# The heavy tests time real programs, so only the others run side by side.
LIGHT_TESTS := $(BIN)/pytest -m "not heavy" --numprocesses auto --dist loadfile

# Tests start hundreds of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

# mypy and import-linter do not follow package-dir, so they get a copy that is laid out as installed.
define LINT
$(BIN)/ruff check .
$(BIN)/ruff format --check .
rm -rf $(TYPED) && mkdir -p $(TYPED)
cp -Rp pyproject.toml logscope benchmarks scripts $(TYPED) && cp -Rp app grammars replay $(TYPED)/logscope
cd $(TYPED) && ../../$(BIN)/lint-imports --no-logo --no-cache
cd $(TYPED) && ../../$(BIN)/mypy $(MYPY_FLAGS) --cache-dir ../../.mypy_cache -p logscope -p benchmarks -p scripts
endef

.PHONY: bench logrotate run test check lint replay docs golden browser vulkan gpu-check

# The first look needs only the core: llama-cpp-python compiles for minutes.
run: .venv/core.done
	@if [ -e "$(LOGS)" ]; then set -- "$(LOGS)"; else set -- $(LOGS); fi; \
	exec $(BIN)/logscope dashboard --port $(PORT) "$$@"

test: lint browser logrotate vulkan
	$(BIN)/python -m tests.programs
	$(LIGHT_TESTS)
	$(BIN)/pytest -m heavy

# What needs no model, browser, cluster or compiler. Here mypy may lack the types of torch and Playwright.
check: MYPY_FLAGS := --ignore-missing-imports --allow-untyped-decorators --no-warn-return-any --no-warn-unused-ignores
check: .venv/check.done
	$(LINT)
	$(LIGHT_TESTS)

lint: .venv/all.done
	$(LINT)

replay: .venv/replay.done
	$(BIN)/logscope replay sample_logs/b9222-cli-prompt-too-long.log --try-fix

docs: .venv/core.done
	$(BIN)/python -m scripts.write_docs

golden: .venv/core.done
	$(BIN)/python -m tests.golden.record

browser: .venv/all.done
	@{ command -v chromium || command -v chromium-browser || command -v google-chrome; } >/dev/null \
		|| { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -y -qq chromium; } \
		|| $(BIN)/playwright install chromium

# BENCH takes the parts and options of benchmarks/ingest.py; with none at all, the fleet has its full 200 MB.
BENCH ?= --megabytes 100 --rounds 2
bench: .venv/core.done
	$(INSTALL) drain3 py-rattler
	$(BIN)/python -m benchmarks.ingest $(BENCH)

# A software device, on which the tests run llama.cpp's GPU path.
vulkan:
	@ls /usr/share/vulkan/icd.d/lvp_icd* >/dev/null 2>&1 \
		|| { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -y -qq --no-install-recommends mesa-vulkan-drivers; } \
		|| echo "Install mesa-vulkan-drivers with the system's package manager, or the GPU's tests will skip."

# The torch worker on a GPU: every stage of a submission, with a small proxy.
gpu-check: .venv/replay.done
	$(BIN)/logscope replay sample_logs/submission-scorer-interrupted.txt --device cuda --set proxy_layers=2 --budget 240 --db :memory:

logrotate:
	@command -v logrotate >/dev/null || [ -x /usr/sbin/logrotate ] \
		|| { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -y -qq --no-install-recommends logrotate; } \
		|| echo "Install logrotate with the system's package manager, or its tests will fail."

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/core.done: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

.venv/check.done: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable ".[check]"
	touch $@ .venv/core.done

.venv/replay.done: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing torch and llama-cpp-python; the first time, the latter compiles for about eight minutes."
	$(INSTALL) --editable ".[replay]"
	touch $@ .venv/core.done

.venv/all.done: .venv/replay.done
	$(INSTALL) --editable ".[replay,cluster,dev]"
	touch $@ .venv/check.done
