"""Makes users' names and values acceptable to OTel, where one odd item loses a whole batch."""

import re

MAX_TEXT = 512
INT64_MAX = 2**63 - 1


def exportable(text: str, limit: int = MAX_TEXT) -> str:
    """Bounded, and free of the lone surrogates that protobuf refuses."""
    return text[:limit].encode(errors="backslashreplace").decode()


def metric_name(name: str) -> str:
    mapped = re.sub(r"[^a-z0-9_.-]", "_", name.lower().strip("/").replace("/", "."))
    return (mapped if mapped[:1].isalpha() else f"metric_{mapped}")[:240]


def unit_name(unit: str) -> str:
    return re.sub(r"[^ -~]", "_", re.sub("[\u00b5\u03bc]", "u", unit))[:63]


def attribute_names(labels: tuple[str, ...], reserved: tuple[str, ...] = ()) -> tuple[str, ...]:
    """Label names may be empty, repeat or be reserved; attribute names may not."""
    taken: list[str] = []
    for position, label in enumerate(labels, 1):
        name = exportable(label) or "label"
        while name in taken or name in reserved:
            name = f"{name}_{position}"
        taken.append(name)
    return tuple(taken)


def number(value: float) -> float:
    """The plus turns a bool, as in `num_workers=True`, into an integer."""
    return float(value) if abs(value) > INT64_MAX else +value
