SALT ?= 3008
TESTED_SALT = 3006 3007 3008 3006.0 3006.9 3006.30 3007.0 3007.1 3007.17 3008.0 3008.7
# Tests mostly wait for Salt, so more of them than cores can run at once.
JOBS ?= $(shell echo $$(($$(nproc) + 3)))
TARGET = $(or $(CARGO_TARGET_DIR),target)

# $(call scripts,EXTENSION,INTERPRETER): tracked files with that extension or that first line.
scripts = $(sort $(shell git ls-files '*.$(1)'; git grep -nI '^.!.*$(2)' | sed -n 's/:1:.!.*//p'))
SHELL_SCRIPTS = $(call scripts,sh,[/ ]\(ba\)\?sh)

.PHONY: build demo demo-web test test-install test-release lint packages test-provisioners lint-provisioners bench fuzz
.NOTPARALLEL:

build:
	cargo build --locked --workspace

demo:
	cargo build --locked --package saltward --package saltward-agent
	tests/bin/install-salt $(SALT)
	SALT=$(SALT) tests/bin/demo

# It runs until it is interrupted.
demo-web:
	cargo build --locked --package saltward --package saltward-agent
	tests/bin/install-salt 3008
	tests/bin/demo-web

# `make test ONLY=retirement` runs the tests whose names contain that.
test: build
	tests/bin/install-salt $(TESTED_SALT)
	tests/bin/install-conda consul opentofu
	cargo test --locked --workspace --no-fail-fast -- --test-threads $(JOBS) $(ONLY)

test-install:
	tests/bin/install-salt 3008
	tests/bin/test-install

# Needs the history, since it builds that commit.
test-release: build
	tests/bin/install-salt 3008
	tests/bin/test-release $(or $(COMMIT),8270ab7)

lint:
	cargo fmt --all --check
	tests/bin/lint_layers.py
	cargo clippy --locked --workspace --all-targets -- -D warnings
	shellcheck $(SHELL_SCRIPTS)
	tests/bin/lint-python
	tests/bin/install-conda biome opentofu
	$(TARGET)/biome/bin/biome ci --error-on-warnings --indent-style=space --line-width=110 server/assets/*.css server/assets/*.js
	$(TARGET)/opentofu/bin/tofu fmt -check -diff packaging/terraform
	promtool check rules packaging/prometheus/alerts.yml

# `make packages ARCH=aarch64` builds for that architecture too.
packages:
	packaging/build $(ARCH)

# As root, after tests/provisioners/setup. `make test-provisioners ONLY=lxc` runs one scenario.
test-provisioners: packages
	tests/provisioners/run $(ONLY)

lint-provisioners:
	rubocop --config vagrant/.rubocop.yml --cache false vagrant tests/provisioners
	tests/provisioners/lint-units

# Measures the programs as they are packaged. `make bench ONLY='prune idle'` runs some of the benchmarks.
bench:
	tests/bin/install-salt 3006 3008
	tests/bin/install-conda consul
	packaging/compile $(shell uname -m) --package saltward-bench
	$(TARGET)/$(shell uname -m)-unknown-linux-gnu/release/saltward-bench $(ONLY)

# `make fuzz SECONDS=60 ONLY=token` is shorter than the usual ten minutes of each target.
fuzz:
	fuzz/run '$(SECONDS)' $(ONLY)
