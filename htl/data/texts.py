"""Documents as the target, with a dictionary or paired documents as the bridge."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from htl.data.cells import as_weight
from htl.data.formats import without_notes
from htl.data.layouts import DataSet
from htl.data.records import Records, clean_label, refuse_lookalikes
from htl.data.tables import Table
from htl.problem import BridgeKind


@dataclass(kw_only=True)
class Texts(DataSet[str]):
    """A data set whose instances are texts in another language. `read` returns its `Records`.

    The target is a table of ``label,text`` or a folder of ``<label>/*.txt``. The bridge is a table
    of ``source,target`` with an optional ``weight``. Unlabelled instances are a table of ``text``
    or a folder of text files. `DataSet` describes the other roles and arguments.

    Args:
        bridge_kind: ``dictionary`` for pairs of words, ``paired`` for pairs of documents, or
            another kind of `Bridge`.
        target_language: A language, or ``none`` for no stemming and no stop words.

    Example:
        >>> from pathlib import Path
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as root:
        ...     _ = Path(root, "target.csv").write_text("label,text\\nsport,Tor\\ntech,Netz")
        ...     _ = Path(root, "bridge.csv").write_text("source,target\\ngoal,Tor\\nnet,Netz")
        ...     records = Texts(root=root, target_language="german").read()
        >>> records.target, records.bridge_source
        (['Tor', 'Netz'], ['goal', 'net'])
    """

    bridge_kind: BridgeKind = "dictionary"
    target_language: str

    def read(self, roles: Collection[str] | None = None) -> Records[str]:
        """Read the target and the given roles, as `DataSet.read` does."""
        return replace(super().read(roles), target_language=self.target_language)

    def _read_target(self, table: Table) -> list[tuple[str, str, str]]:
        labelled = table.rows("label", "text")
        rows = [(text, clean_label(label), location) for location, (label, text) in labelled]
        refuse_lookalikes((label for _, label, _ in rows), table.path)
        return [(text, label, name) for text, label, name in rows if self._is_selected(label)]

    def _read_unlabelled(self, table: Table) -> list[str]:
        return [text for _, (text,) in table.rows("text", may_be_empty=["text"])]

    def _read_bridge(self, table: Table) -> list[tuple[str, str, float]]:
        sides = "source", "target"
        # Ding's files have German first.
        is_reversed = table.format(*sides) == "ding" and self.target_language == "german"
        swap, rows = table.options.get("swap", is_reversed), []
        entries = table.rows(*sides, may_be_empty=sides, optional=["weight"])
        for location, (*texts, weight) in entries:
            source, target = texts[::-1] if swap else texts
            if self.bridge_kind == "dictionary":
                source, target = without_notes(source), without_notes(target)
            rows.append((target, source, as_weight(weight, location)))
        return rows
