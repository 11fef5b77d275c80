.PHONY: packages

# `make packages ARCH=aarch64` builds for that architecture too.
packages:
	packaging/build $(ARCH)
