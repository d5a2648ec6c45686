.PHONY: bench-app

bench-app: $(BIN)/napictl
	scripts/need-packages memcached libmemcached-tools nginx-light wrk
	$(BIN)/python -m benchmarks.app
