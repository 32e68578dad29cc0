"""How a command ends on bad input or on Ctrl-C, and that printing never ends it."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from htl.app.markup import one_line
from htl.runtime.errors import InputError


def escape_unprintable() -> None:
    """Have standard output escape what its encoding lacks, as standard error does."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


@contextmanager
def one_line_errors(command: str, resumable: bool = False) -> Iterator[None]:
    """Exit with one line on standard error, where Python would print a traceback.

    Args:
        command: The command's name, which starts the line.
        resumable: Whether to say on Ctrl-C that finished work is kept.
    """
    escape_unprintable()
    try:
        yield
    except (InputError, OSError) as error:
        cause = str(error)
        if isinstance(error, OSError) and cause.startswith("[Errno"):
            cause = ": ".join(filter(None, [str(error.filename or ""), error.strerror]))
        sys.exit(f"{command}: error: {one_line(cause)}")
    except KeyboardInterrupt:
        kept = " Finished features and jobs are kept for the next run." if resumable else ""
        print(f"{command}: stopped.{kept}", file=sys.stderr)
        sys.exit(130)
