"""pyroute2's message classes, without the rest of pyroute2.

Importing anything from it runs its __init__, which loads NDB, asyncio and every protocol: most
of napictl's running time. The module that we need depends on none of that.
"""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Any

_PACKAGE = "pyroute2"
_MODULE = "pyroute2.netlink"


def _load() -> Any:
    spec = None if _PACKAGE in sys.modules else find_spec(_PACKAGE)
    if spec:
        sys.modules[_PACKAGE] = module_from_spec(spec)
        try:
            return import_module(_MODULE)
        except ImportError:
            pass  # a release whose codec does need the package's __init__
        finally:  # so that a later, ordinary import gets the whole package
            for name in [name for name in sys.modules if name.partition(".")[0] == _PACKAGE]:
                del sys.modules[name]
    return import_module(_MODULE)


_netlink = _load()
NLA_F_NESTED, nla, nlmsg = _netlink.NLA_F_NESTED, _netlink.nla, _netlink.nlmsg
