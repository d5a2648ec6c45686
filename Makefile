VENV ?= .venv
PYTHON ?= python3
PARALLEL ?= all
BIN := $(VENV)/bin

# Debian packages that the tests need. Each list is installed only if one of it is missing.
DEMO_PACKAGES := python3 python3-venv iproute2 ethtool util-linux mount
TEST_PACKAGES := $(DEMO_PACKAGES) python3-dev gcc pkg-config libsystemd-dev git mandoc \
	zsh fish bash-completion dropbear-bin openssh-client \
	memcached libmemcached-tools nginx wrk netbase haproxy redis-server redis-tools strace nftables \
	linux-source-6.12 patch xz-utils

.PHONY: help demo test lint demo-packages test-packages clean
help:
	@echo "make demo      run napictl on a veth pair in a private namespace"
	@echo "make test      lint, types, unit tests and live tests"
	@echo "make test-vm   tests on four kernels in QEMU guests"
	@echo "make install   see docs/install.md; CONTRIBUTING.md lists the other targets"

demo-packages:
	scripts/need-packages $(DEMO_PACKAGES)

test-packages:
	scripts/need-packages $(TEST_PACKAGES)

$(BIN)/napictl: setup.cfg pyproject.toml | demo-packages
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(BIN)/tox: | $(BIN)/napictl
	$(BIN)/pip install --quiet tox

# Installing Debian's package would start a Prometheus server, so unpack only this program.
$(BIN)/promtool: | $(BIN)/napictl
	scripts/fetch-promtool $@

demo: $(BIN)/napictl
	PATH="$(abspath $(BIN)):$$PATH" scripts/demo

test: $(BIN)/tox $(BIN)/promtool test-packages
	PATH="$$PATH:$(abspath $(BIN))" $(BIN)/tox run-parallel --parallel $(PARALLEL) --parallel-no-spinner

lint: $(BIN)/tox
	$(BIN)/tox run -e lint

clean:
	rm -rf $(VENV) .tox build dist *.egg-info

include $(wildcard */*.mk tests/*/*.mk)
