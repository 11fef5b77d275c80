SALT ?= 3008
# Tests mostly wait for Salt, so more of them than cores can run at once.
JOBS ?= $(shell echo $$(($$(nproc) + 3)))

# $(call scripts,EXTENSION,INTERPRETER): tracked files with that extension or that first line.
scripts = $(sort $(shell git ls-files '*.$(1)'; git grep -nI '^.!.*$(2)' | sed -n 's/:1:.!.*//p'))
SHELL_SCRIPTS = $(call scripts,sh,[/ ]\(ba\)\?sh)
PYTHON_SCRIPTS = $(call scripts,py,python)

.PHONY: build demo test test-install lint
.NOTPARALLEL:

build:
	cargo build --locked --workspace

demo: build
	tests/bin/install-salt $(SALT)
	SALT=$(SALT) tests/bin/demo

# `make test ONLY=retirement` runs the tests whose names contain that.
test: build
	tests/bin/install-salt 3006 3007 3008
	cargo test --locked --workspace --no-fail-fast -- --test-threads $(JOBS) $(ONLY)

test-install:
	tests/bin/install-salt 3008
	tests/bin/test-install

lint:
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	shellcheck $(SHELL_SCRIPTS)
	$(if $(PYTHON_SCRIPTS),ruff check $(PYTHON_SCRIPTS) && ruff format --check $(PYTHON_SCRIPTS))
	promtool check rules packaging/prometheus/alerts.yml
