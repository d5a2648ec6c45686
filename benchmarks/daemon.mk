.PHONY: bench-daemon bench-scale bench-guard

bench-daemon: $(BIN)/napictl
	$(BIN)/python -m benchmarks.daemon

bench-scale: $(BIN)/napictl
	$(BIN)/python -m benchmarks.scale

bench-guard: $(BIN)/napictl test-packages
	$(BIN)/python -m benchmarks.guard $(MINUTES)
