"""What ``skip_unreadable`` does: passing over and counting what cannot be read, or refusing it."""

from dataclasses import dataclass, field

from htl.runtime.errors import InputError
from htl.runtime.monitor import monitor

_MOST_CAUSES = 3
"""How many of the causes are reported."""


@dataclass
class Unreadable:
    """A tally of the rows or files that one reading has passed over.

    Args:
        what: What they are, in the plural.
        skip: Whether to pass over them. If False, the first one is an error that names the setting
            for it. None is for where there is no such setting.
        count: How many there were.
        causes: What was wrong with the first few.

    Example:
        >>> rows = Unreadable("rows", skip=True)
        >>> rows.add("a.csv, line 5: the label is empty")
        >>> rows.count
        1
    """

    what: str
    skip: bool | None
    count: int = 0
    causes: list[str] = field(default_factory=list)

    def error(self, cause: str) -> InputError:
        """The error for one that is not passed over."""
        hint = f"; data.skip_unreadable=true passes over and counts such {self.what}"
        return InputError(cause if self.skip is None else cause + hint)

    def add(self, cause: str) -> None:
        """Count one more, or raise `InputError` if none may be passed over."""
        if not self.skip:
            raise self.error(cause)
        self.count += 1
        if self.count <= _MOST_CAUSES:
            self.causes.append(cause)

    def report(self) -> None:
        """Tell the monitor how many there were, and why the first few could not be read."""
        if self.count:
            monitor().left_out(f"{self.what} that cannot be read", self.count)
        for cause in self.causes:
            monitor().note(f"Unreadable: {cause}.")
