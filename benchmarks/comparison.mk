# The comparison of presets: see docs/performance.md.
.PHONY: bench bench-report

bench:
	$(LAB) install
	python3 -m benchmarks.comparison $(BENCH_OPTIONS)
	python3 -m benchmarks.comparison.report

bench-report:
	python3 -m benchmarks.comparison.report
