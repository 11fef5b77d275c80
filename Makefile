SALT ?= 3008
TESTED_SALT = 3006 3007 3008 3006.0 3006.9 3006.30 3007.0 3007.1 3007.17 3008.0 3008.7
# Tests mostly wait for Salt, so more of them than cores can run at once.
JOBS ?= $(shell echo $$(($$(nproc) + 3)))
# What `make test-salt-releases` runs: the ends of each series, and both sides of each change of behaviour that is known.
RELEASES ?= 3006.0 3006.5 3006.9 3006.12 3006.20 3006.25 3006.26 3006.30 \
	3007.0 3007.1 3007.4 3007.14 3007.15 3007.17 3008.0 3008.1 3008.2 3008.6 3008.7
TARGET = $(or $(CARGO_TARGET_DIR),target)

# $(call scripts,EXTENSION,INTERPRETER): tracked files with that extension or that first line.
scripts = $(sort $(shell git ls-files '*.$(1)'; git grep -nI '^.!.*$(2)' | sed -n 's/:1:.!.*//p'))
SHELL_SCRIPTS = $(call scripts,sh,[/ ]\(ba\)\?sh)

.PHONY: install-salt build demo demo-web test test-install test-release test-salt-releases lint packages test-provisioners lint-provisioners bench fuzz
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
test: build install-salt
	tests/bin/install-conda consul opentofu
	cargo test --locked --workspace --no-fail-fast -- --test-threads $(JOBS) $(ONLY)

install-salt:
	tests/bin/install-salt $(TESTED_SALT)

test-install:
	tests/bin/install-salt 3008
	tests/bin/test-install

# Needs the history, since it builds the commit of each release. `COMMIT=` names others.
test-release: build
	tests/bin/install-salt 3008
	for commit in $(or $(COMMIT),8270ab7 011ea1b); do tests/bin/test-release $$commit || exit; done

# `make test-salt-releases RELEASES='3006.3 3009.0'` runs those instead.
test-salt-releases: build
	tests/bin/install-salt $(RELEASES)
	SALTWARD_SALT='$(RELEASES)' cargo test --locked --workspace --test named_releases -- --nocapture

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
