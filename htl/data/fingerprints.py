"""A fingerprint for each role, by which runs that read different roles can be compared."""

from typing import Any

from htl.data.records import Records
from htl.runtime.cache import digest

_FIELDS = {
    "target": ("target", "labels", "training", "splits"),
    "bridge": ("bridge_target", "bridge_source", "bridge_weights"),
    "keywords": ("keywords",),
    "source": ("source", "source_labels"),
    "corpus": ("corpus",),
    "unlabelled": ("unlabelled",),
}
"""The fields of `Records` that hold each role."""


def role_fingerprints(records: Records[Any]) -> dict[str, str]:
    """A hash of each role that was read, which does not depend on what else was read.

    Example:
        >>> records = Records(("a",), ["Tor"], [0], ["1"], "dictionary", "english", source=["goal"])
        >>> list(role_fingerprints(records))
        ['target', 'source']
    """
    parts = {role: {n: getattr(records, n) for n in names} for role, names in _FIELDS.items()}
    parts |= {f"corpora.{name}": {"corpus": table} for name, table in records.corpora.items()}
    empty = vars(Records(records.classes, [], [], [], "paired", "none"))
    read = {role: part for role, part in parts.items() if any(part.values())}
    fingerprints = {role: Records(**empty | part).fingerprint for role, part in read.items()}
    # `Features` lists the name, digest and key of each matrix's file.
    files = records.matrices and records.matrices.fingerprint
    entries = [each for each in files if isinstance(each, tuple)] if isinstance(files, list) else []
    return fingerprints | {f"file.{name}": digest(content) for name, *content in entries}
