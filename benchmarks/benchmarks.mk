# The benchmarks: see docs/performance.md.
.PHONY: bench bench-report bench-waits bench-enable bench-app bench-sampling bench-speed \
	bench-daemon bench-scale bench-guard bench-top top-picture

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

bench-enable:
	$(LAB) install
	python3 -m benchmarks.enable $(BENCH_OPTIONS)

bench-app: $(BIN)/napictl
	scripts/need-packages memcached libmemcached-tools nginx-light wrk
	$(BIN)/python -m benchmarks.app

bench-sampling: $(BIN)/napictl
	scripts/need-packages haproxy memcached libmemcached-tools
	$(BIN)/python -m benchmarks.sampling

# An ordinary install, as users have. ynl runs on the same interpreter.
SPEED_VENV := build/speed-venv

bench-speed: demo-packages
	scripts/need-packages time linux-source-6.12 xz-utils patch rsync
	$(PYTHON) -m venv --clear $(SPEED_VENV)
	$(SPEED_VENV)/bin/pip install --quiet . pyyaml jsonschema
	$(SPEED_VENV)/bin/python -m benchmarks.speed

bench-daemon: $(BIN)/napictl
	$(BIN)/python -m benchmarks.daemon

bench-scale: $(BIN)/napictl
	$(BIN)/python -m benchmarks.scale

bench-guard: $(BIN)/napictl test-packages
	$(BIN)/python -m benchmarks.guard $(MINUTES)

bench-top: $(BIN)/napictl
	$(BIN)/python -m benchmarks.top

top-picture:
	$(LAB) install
	$(LAB) run --kernel series --cpus 2 -- scripts/top-picture
