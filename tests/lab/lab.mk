# The QEMU lab: see docs/dev/lab.md.
LAB = python3 -m tests.lab
VM_TESTS ?= tests/vm

.PHONY: test-vm kernel

test-vm:
	$(LAB) install
	$(LAB) build
	$(LAB) selfcheck
	$(LAB) test $(VM_TESTS)

kernel:
	$(LAB) install
	$(LAB) build --kernel series
