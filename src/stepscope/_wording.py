"""Figures as people read them."""

import os
import re

_TIME_UNITS = (("days", 86_400, 2), ("h", 3600, 2), ("min", 60, 2), ("s", 1, 1), ("ms", 1e-3, 1))
_SIZE_UNITS = (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10))


def duration(seconds: float) -> str:
    unit, size = next(
        ((unit, size) for unit, size, least in _TIME_UNITS if abs(seconds) >= size * least),
        ("\u00b5s", 1e-6),
    )
    return f"{figure(seconds / size)} {unit}"


def size(byte_count: float) -> str:
    unit, factor = next(((u, f) for u, f in _SIZE_UNITS if abs(byte_count) >= f), ("B", 1))
    return f"{figure(byte_count / factor)} {unit}"


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 or value == int(value) else f"{value:.3g}"


def small_share(share: float) -> str:
    return "under 0.01%" if 0 < share < 1e-4 else f"{figure(share * 100)}%"


def count(number: float, thing: str) -> str:
    plural = "" if number == 1 else "es" if thing.endswith(("s", "ch")) else "s"
    return f"{number:,.0f} {thing}{plural}"


def short_paths(text: str) -> str:
    """Those in the working folder, from there."""
    return re.sub(rf"(?<![^\s(]){re.escape(os.path.join(os.getcwd(), ''))}", "", text)


def one_line(text: object) -> str:
    """Of someone else's message, which may be a whole page."""
    return " ".join(str(text).split())[:300]


def printable(text: str) -> str:
    """Users' names may hold control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
