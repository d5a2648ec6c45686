# The Debian package: see docs/install.md.
DEB_DIR ?= dist
DEB_PACKAGES := debhelper dh-python dpkg-dev python3
DEB_SOURCES := Makefile *.md kernel/README.md completions debian docs examples man napictl systemd

# Built in a copy, as dpkg-buildpackage writes into the tree and beside it.
.PHONY: deb
deb:
	scripts/need-packages $(DEB_PACKAGES)
	set -e; work=$$(mktemp -d); trap 'rm -rf "$$work"' EXIT; \
	mkdir -p "$$work/napictl" '$(DEB_DIR)'; \
	cp -R --parents $(DEB_SOURCES) "$$work/napictl"; \
	(cd "$$work/napictl" && env -u MAKEFLAGS PATH=/usr/sbin:/usr/bin:/sbin:/bin \
		dpkg-buildpackage --build=binary --no-sign --no-pre-clean --no-check-builddeps); \
	cp -v "$$work"/napictl_*.deb '$(DEB_DIR)'
