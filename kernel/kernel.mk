# The kernel series' package, and its checks that are too slow for CI: see kernel/README.md.
KERNEL_CONFIG ?= /boot/config-$(shell uname -r)
KERNEL_SERIES ?= main
EXTRAS := $(notdir $(wildcard kernel/extras/*))
KERNEL_PACKAGES := linux-source-6.12 build-essential debhelper bc bison cpio flex kmod rsync \
	libelf-dev libssl-dev python3 xz-utils zstd

.PHONY: kernel-deb check-series test-kasan test-kernel-deb test-mainline-fixes test-extras bench-vsock

kernel-deb:
	scripts/need-packages $(KERNEL_PACKAGES)
	kernel/build-deb $(KERNEL_CONFIG) dist $(KERNEL_SERIES)

check-series:
	$(LAB) install
	kernel/check

test-kasan:
	$(LAB) install
	$(LAB) test --kernel kasan --pytest=-s tests/vm/test_stress.py tests/vm/test_selftest.py

test-kernel-deb:
	$(LAB) install
	python3 -m tests.lab.kernel_deb
	$(LAB) test --kernel packaged tests/vm/test_abi.py

test-mainline-fixes:
	$(LAB) install
	$(LAB) test --kernel bounded

test-extras:
	$(LAB) install
	for series in $(EXTRAS); do kernel/check $$series || exit; done
	python3 -m tests.lab.extras
	$(LAB) test --kernel extras --kernel kasan tests/vm/test_extra_*.py

bench-vsock:
	$(LAB) install
	python3 -m tests.lab.extras
	python3 -m benchmarks.vsock
