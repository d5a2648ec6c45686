# Checks of the kernel series that are too slow for CI: see kernel/README.md.
.PHONY: check-series test-kasan

check-series:
	$(LAB) install
	kernel/check

test-kasan:
	$(LAB) install
	$(LAB) test --kernel kasan --pytest=-s tests/vm/test_stress.py
