.PHONY: bench-looking

bench-looking: $(BIN)/napictl
	scripts/need-packages haproxy memcached libmemcached-tools
	$(BIN)/python -m benchmarks.looking
