"""What the framework's release has. Any may drop a name, and each loss gets one warning."""

import re
import sys
from types import ModuleType
from typing import Any

from stepscope._runtime.guard import warn_once

GONE: Any = object()


def look_up(root: Any, path: str, otherwise: str) -> Any:
    """What is at a dotted path, or `GONE`. `otherwise` tells the user what follows from that."""
    found = root
    for name in path.split("."):
        owner, found = found, _child(found, name)
        if found is GONE:
            kind = owner if isinstance(owner, type | ModuleType) else type(owner)
            lost = f"{kind.__name__}.{name}"
            warn_once(lost, f"{otherwise}, because this version has no {lost}")
            break
    return found


def has(root: Any, *paths: str, otherwise: str) -> bool:
    return all(look_up(root, path, otherwise) is not GONE for path in paths)


def is_older(package: str, than: str) -> bool:
    """False if it has not been imported, or does not say."""
    version = str(getattr(sys.modules.get(package), "__version__", ""))
    return bool(version) and _release(version) < _release(than)


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def _child(owner: Any, name: str) -> Any:
    """Some packages delete the names of their private modules, which are still loaded."""
    found = getattr(owner, name, GONE)
    if found is GONE and isinstance(owner, ModuleType):
        return sys.modules.get(f"{owner.__name__}.{name}") or GONE
    return found
