# make install and make uninstall. docs/install.md describes the variables.
PREFIX ?= /usr/local
bindir ?= $(PREFIX)/bin
libexecdir ?= $(PREFIX)/libexec
datadir ?= $(PREFIX)/share
mandir ?= $(datadir)/man
unitdir ?= $(PREFIX)/lib/systemd/system
generatordir ?= $(unitdir)-generators
pythondir ?= $(PREFIX)/lib/napictl
docdir ?= $(datadir)/doc/napictl
exampledir ?= $(docdir)/examples
bashdir ?= $(datadir)/bash-completion/completions
zshdir ?= $(datadir)/zsh/site-functions
fishdir ?= $(datadir)/fish/vendor_completions.d

python = $(shell command -v $(PYTHON))
FILLED_IN := bindir libexecdir datadir pythondir python

# At their paths in a checkout, so that their links work.
GUIDES = $(wildcard *.md docs/*.md docs/*.svg docs/dev/*.md kernel/README.md)

# Every file but the Python package, as SOURCE:MODE:DESTINATION. A source in .in is a template.
INSTALLED = \
	systemd/napictl.in:755:$(bindir)/napictl \
	systemd/napictl.service.in:644:$(unitdir)/napictl.service \
	systemd/napictl@.service.in:644:$(unitdir)/napictl@.service \
	systemd/irqbalance-generator.in:755:$(generatordir)/napictl-irqbalance \
	systemd/irqbalance-policy:755:$(libexecdir)/napictl/irqbalance-policy \
	systemd/reach-apps.conf:644:$(datadir)/napictl/reach-apps.conf \
	$(foreach f,$(wildcard examples/*.toml),$f:644:$(exampledir)/$(notdir $f)) \
	$(foreach f,$(GUIDES),$f:644:$(docdir)/$f) \
	$(foreach n,5 8,$(foreach f,$(wildcard man/*.$n),$f:644:$(mandir)/man$n/$(notdir $f))) \
	completions/napictl.bash:644:$(bashdir)/napictl \
	completions/_napictl:644:$(zshdir)/_napictl \
	completions/napictl.fish:644:$(fishdir)/napictl.fish

# Earlier versions installed it, and it would replace the admin's command for irqbalance.
OBSOLETE = $(unitdir)/irqbalance.service.d/10-napictl.conf

OWN_FOLDERS = $(unitdir)/irqbalance.service.d $(libexecdir)/napictl $(datadir)/napictl \
	$(exampledir) $(addprefix $(docdir)/,docs/dev docs kernel) $(filter %/napictl,$(docdir)) \
	$(filter %/napictl,$(pythondir))

.PHONY: install uninstall install-paths install-prerequisites

# Units can't take a relative path, and make would split one at a space.
install-paths:
	@case '$(PREFIX)' in *[!A-Za-z0-9_./+-]* | [!/]*) \
		echo "error: PREFIX must be an absolute path of letters, digits and _ . + -" >&2; exit 2;; \
	esac

install-prerequisites:
	@test -n '$(python)' || { echo "error: there is no $(PYTHON); set PYTHON" >&2; exit 1; }
ifeq ($(DESTDIR),)
	@$(python) -I -c 'import sys, importlib.util as u; \
		sys.exit(not all(map(u.find_spec, ("tomllib", "click", "pyroute2", "rich"))))' || { \
		echo "error: $(python) must be 3.11 or later, and have click, pyroute2 and rich" >&2; \
		echo "hint: apt install python3-click python3-pyroute2 python3-rich python3-systemd" >&2; \
		exit 1; }
endif

install: install-paths install-prerequisites
	rm -rf '$(DESTDIR)$(pythondir)/napictl' '$(DESTDIR)$(OBSOLETE)'
	@set -e; for folder in $(sort $(dir $(shell find napictl -name '*.py'))); do \
		install -D -m 644 -t '$(DESTDIR)$(pythondir)'/$$folder $$folder*.py; \
	done
	install -D -m 644 -t '$(DESTDIR)$(pythondir)/napictl/completions' napictl/completions/*
	@set -e; IFS=:; for entry in $(INSTALLED); do \
		set -- $$entry; echo 'install $(DESTDIR)'$$3; \
		install -D -m $$2 $$1 '$(DESTDIR)'$$3; \
		case $$1 in *.in) \
			sed -i $(foreach name,$(FILLED_IN),-e 's|@$(name)@|$($(name))|g') '$(DESTDIR)'$$3;; \
		esac; \
	done
ifeq ($(DESTDIR),)
# The units see a read-only system, where Python would compile everything at every start.
	umask 022; $(python) -m compileall -q -j0 '$(pythondir)/napictl'
	@echo "Next: systemctl daemon-reload && systemctl try-restart irqbalance napictl"
endif

uninstall: install-paths
	rm -rf '$(DESTDIR)$(pythondir)/napictl' '$(DESTDIR)$(OBSOLETE)'
	rm -f $(foreach entry,$(INSTALLED),'$(DESTDIR)$(lastword $(subst :, ,$(entry)))')
	@for folder in $(OWN_FOLDERS); do \
		[ ! -d '$(DESTDIR)'$$folder ] || rmdir --ignore-fail-on-non-empty '$(DESTDIR)'$$folder; \
	done
