# `enable` on two queues: see docs/performance.md.
.PHONY: bench-enable

bench-enable:
	$(LAB) install
	python3 -m benchmarks.enable $(BENCH_OPTIONS)
