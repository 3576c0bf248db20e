"""One line of `samrpo doctor`'s output: a fact, and how to fix it if it is a problem."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    fact: str
    remedy: str | None = None
    """How to fix it, or None if nothing is wrong."""
    needed: bool = False
    """Whether the chosen runs fail without the remedy."""

    @property
    def verdict(self) -> str:
        if self.remedy is None:
            return "ok"
        return "FAIL" if self.needed else "note"
