.PHONY: test-provisioners lint-provisioners

# As root, after tests/provisioners/setup. `make test-provisioners ONLY=lxc` runs one scenario.
test-provisioners: packages
	tests/provisioners/run $(ONLY)

lint-provisioners:
	rubocop --config vagrant/.rubocop.yml --cache false vagrant tests/provisioners
	tests/provisioners/lint-units
