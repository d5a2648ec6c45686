# The comparison of presets: see docs/performance.md.
.PHONY: bench bench-report bench-waits

ifdef NIC
bench: $(BIN)/napictl
	scripts/need-packages gcc libc6-dev libmemcached-tools memcached
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m benchmarks.comparison.hardware \
		$(NIC) $(ADDRESS) $(GENERATOR) $(BENCH_OPTIONS)
else
bench:
	$(LAB) install
	python3 -m benchmarks.comparison $(BENCH_OPTIONS)
	python3 -m benchmarks.comparison.report
endif

bench-report:
	python3 -m benchmarks.comparison.report

bench-waits:
	$(LAB) install
	python3 -m benchmarks.waits
