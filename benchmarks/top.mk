.PHONY: bench-top top-picture

bench-top: $(BIN)/napictl
	$(BIN)/python -m benchmarks.top

top-picture:
	$(LAB) install
	$(LAB) run --kernel series --cpus 2 -- scripts/top-picture

# Installing Debian's package would start a Prometheus server, so unpack only this program.
$(BIN)/promtool: | $(BIN)/napictl
	scripts/fetch-promtool $@
