# The QEMU lab: see docs/dev/lab.md.
LAB = python3 -m tests.lab
VM_TESTS ?= tests/vm

.PHONY: test-vm test-vm-mainline kernel

test-vm:
	$(LAB) install
	$(LAB) build
	$(LAB) selfcheck
	$(LAB) test $(VM_TESTS)

# What CI runs. Debian has built this kernel, so nothing is compiled.
test-vm-mainline:
	$(LAB) install
	$(LAB) test --kernel mainline $(VM_TESTS)

kernel:
	$(LAB) install
	$(LAB) build --kernel series
