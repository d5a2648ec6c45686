.PHONY: bench-sampling

bench-sampling: $(BIN)/napictl
	scripts/need-packages haproxy memcached libmemcached-tools
	$(BIN)/python -m benchmarks.sampling
