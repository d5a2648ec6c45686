.PHONY: bench-speed

# An ordinary install, as users have. ynl runs on the same interpreter.
SPEED_VENV := build/speed-venv

bench-speed: demo-packages
	scripts/need-packages time linux-source-6.12 xz-utils patch rsync
	$(PYTHON) -m venv --clear $(SPEED_VENV)
	$(SPEED_VENV)/bin/pip install --quiet . pyyaml jsonschema
	$(SPEED_VENV)/bin/python -m benchmarks.speed
