.PHONY: bench-daemon

bench-daemon: $(BIN)/napictl
	$(BIN)/python -m benchmarks.daemon
