"""From the `GUEST` constants of test modules to as few guests as will serve them."""

import ast
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from tests.lab.kernels import KERNELS
from tests.lab.shell import CHECKOUT, LabError

DEFAULT_KERNELS = ["series", "mainline"]
DEFAULT_TIMEOUT = 300


@dataclass(frozen=True)
class Machine:
    cpus: int = 4
    numa: bool = False
    iommu: bool = False
    systemd: bool = False
    append: str = ""
    nested: bool = False

    def __str__(self) -> str:
        flags = [name for name in ("numa", "iommu", "systemd", "nested") if getattr(self, name)]
        return " ".join([f"cpus={self.cpus}", *flags, *self.append.split()])


@dataclass
class Guest:
    kernel: str
    machine: Machine = Machine()
    # Seconds that a reboot, a test or a command may take.
    timeout: int = DEFAULT_TIMEOUT
    source: bool = False
    # Whether the tests on the host must pause for it.
    exclusive: bool = False
    targets: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.kernel} ({self.machine})"


def plan(targets: list[str], kernels: list[str]) -> list[Guest]:
    """Group the targets (files, directories or pytest node ids) that want one of `kernels`."""
    guests: dict[tuple[str, Machine, str], Guest] = {}
    for target in _expand(targets):
        for needs in _declarations(CHECKOUT / target.partition("::")[0]):
            machine = Machine(**{f.name: needs[f.name] for f in fields(Machine) if f.name in needs})
            owner = target.partition("::")[0] if needs.get("alone") else ""
            for kernel in needs.get("kernels", DEFAULT_KERNELS):
                if kernel in kernels:
                    guest = guests.setdefault((kernel, machine, owner), Guest(kernel, machine, 0))
                    guest.timeout = max(guest.timeout, needs.get("timeout", DEFAULT_TIMEOUT))
                    guest.source |= needs.get("source", False)
                    guest.exclusive |= needs.get("exclusive", False)
                    guest.targets.append(target)
    return sorted(guests.values(), key=lambda guest: (guest.exclusive, kernels.index(guest.kernel)))


def _expand(targets: list[str]) -> list[str]:
    found = []
    for target in targets:
        name, separator, test = target.partition("::")
        path = Path(name).resolve()
        if not path.exists() or not path.is_relative_to(CHECKOUT):
            raise LabError(f"{name} is not in the checkout")
        modules = sorted(path.rglob("test_*.py")) if path.is_dir() else [path]
        found += [f"{module.relative_to(CHECKOUT)}{separator}{test}" for module in modules]
    return list(dict.fromkeys(found))


def _declarations(module: Path) -> list[dict[str, Any]]:
    """Read `GUEST` without importing the module, whose imports only a guest can satisfy."""
    value: Any = {}
    try:
        for node in ast.parse(module.read_bytes()).body:
            match node:
                case ast.Assign([ast.Name("GUEST")]) | ast.AnnAssign(ast.Name("GUEST")):
                    value = ast.literal_eval(node.value or "")
    except (SyntaxError, ValueError) as error:
        raise LabError(f"{module}: cannot read GUEST, which must be a literal: {error}") from error
    declarations = value if isinstance(value, list) and value else [value]
    for needs in declarations:
        _check(module, needs)
    return declarations


def _check(module: Path, needs: Any) -> None:
    types = {f.name: type(f.default) for f in fields(Machine)}
    types |= {"kernels": list, "timeout": int, "source": bool, "alone": bool, "exclusive": bool}
    if not isinstance(needs, dict):
        raise LabError(f"{module}: GUEST must be a dict or a list of dicts")
    for key, value in needs.items():
        if key not in types:
            raise LabError(f"{module}: GUEST has no key {key!r}, only {', '.join(types)}")
        if type(value) is not types[key]:
            raise LabError(f"{module}: GUEST[{key!r}] must be of type {types[key].__name__}")
    kernels = needs.get("kernels", DEFAULT_KERNELS)
    if not kernels or not set(kernels) <= set(KERNELS):
        raise LabError(f"{module}: GUEST['kernels'] must name some of {', '.join(KERNELS)}")
