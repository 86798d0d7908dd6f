"""Numbers as a profiler, a spreadsheet or pandas writes them."""

import re
import reprlib
from dataclasses import dataclass

# Above any real count or timestamp, and low enough that no sum or ratio of two overflows.
_MAX_NUMBER = 1e24
_FORMS = {
    mark: re.compile(
        rf"[-+]?(?:[1-9]\d{{0,2}}(?:[{group}'\u2019\s]\d{{3}})+|\d+|(?=[{mark}]\d))"
        rf"(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?"
    )
    for mark, group in (".,", ",.")
}


def readings(text: str) -> dict[str, float]:
    """The value for each decimal mark that gives one: `1,234` has two, `1,5` and `1.234,5` one."""
    return {
        mark: float(re.sub(rf"[^-+\deE{mark}]", "", text).replace(",", "."))
        for mark, form in _FORMS.items()
        if form.fullmatch(text)
    }


@dataclass(frozen=True)
class Notation:
    """What is known of how a file writes its numbers."""

    decimal_mark: str | None = None  # if its other numbers show it
    delimiter: str = " "

    def number(self, value: object, *, high: float = _MAX_NUMBER) -> float:
        return self._convert(value, 0, high, whole=False)

    def integer(self, value: object, *, signed: bool = False) -> int:
        return int(self._convert(value, -_MAX_NUMBER if signed else 0, _MAX_NUMBER, whole=True))

    def _convert(self, value: object, low: float, high: float, *, whole: bool) -> float:
        text = str(value)
        values = [float(text)] if text.isdecimal() else self._candidates(text, whole)
        if len(values) == 1 and low <= values[0] <= high:
            return values[0]
        name, found = "an integer" if whole else "a number", reprlib.repr(value)
        if len(values) > 1:
            raise ValueError(
                f"{found} may be {min(values):g} or {max(values):g}; write numbers with a decimal "
                "point and no thousands separator"
            )
        limits = f" from {low:g} to {high:g}" if values else ""
        raise ValueError(f"expected {name}{limits}, found {found}")

    def _candidates(self, text: str, whole: bool) -> list[float]:
        values = readings(text)
        mark = self.decimal_mark or self._usual_mark(text, whole)
        likely = {values[mark]} if mark in values else set(values.values())
        return [value for value in likely if value.is_integer() or not whole]

    def _usual_mark(self, text: str, whole: bool) -> str | None:
        """A point, as MindSpore writes it, unless a spreadsheet may have meant a comma."""
        if whole:
            return "." if self.delimiter == "," else None
        return "." if self.delimiter != ";" and "," not in text else None


number = Notation().number
integer = Notation().integer
