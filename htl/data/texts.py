"""Documents as the target, with a dictionary or paired documents as the bridge."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from htl.data.formats import without_notes
from htl.data.layouts import ROLES, DataSet
from htl.data.records import Records, clean_label, refuse_lookalikes
from htl.data.tables import Table
from htl.problem import BridgeKind
from htl.runtime.errors import InputError


@dataclass(kw_only=True)
class Texts(DataSet[str]):
    """A target of ``label,text``, and a bridge of ``source,target``."""

    bridge_kind: BridgeKind = "dictionary"
    target_language: str

    def read(self, roles: Collection[str] = ROLES) -> Records[str]:
        records = super().read(roles)
        records.target_language = self.target_language
        return records

    def _read_target(self, table: Table) -> list[tuple[str, str, str]]:
        rows = [
            (text, clean_label(label), place)
            for place, (label, text) in table.rows("label", "text")
        ]
        refuse_lookalikes((label for _, label, _ in rows), table.path)
        return [row for row in rows if self._wants(row[1])]

    def _read_bridge(self, table: Table) -> list[tuple[str, str, float]]:
        sides = "source", "target"
        # Ding's files have German first.
        is_reversed = table.format(*sides) == "ding" and self.target_language == "german"
        swap, rows = table.options.get("swap", is_reversed), []
        for place, (*words, weight) in table.rows(*sides, may_be_empty=sides, optional=["weight"]):
            source, target = words[::-1] if swap else words
            if self.bridge_kind == "dictionary":
                source, target = without_notes(source), without_notes(target)
            rows.append((target, source, _weight(weight, place)))
        return rows


def _weight(text: str, place: str) -> float:
    try:
        weight = float(text or 1)
    except ValueError:
        weight = math.nan
    if not 0 <= weight < 1e30:
        raise InputError(
            f"{place}: the weight {text!r} is not a number from 0, with a decimal point"
        )
    return weight
