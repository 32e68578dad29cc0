"""A user's changes to a method's objective: ``F.zeros=0.2``, ``V.regularizer=l1``, more corpora."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from htl.factorization.regularizers import FactorOptions
from htl.factorization.relations import Relation
from htl.runtime.errors import InputError, SettingError, listing

Changes = Mapping[str, Mapping[str, Any]]
"""For the name of a relation or factor, its settings. None keeps a setting's default."""


def _given(changes: Changes, name: str, keys: Collection[str]) -> dict[str, Any]:
    change = changes.get(name) or {}
    if not isinstance(change, Mapping) or not set(change) <= set(keys):
        raise InputError(f"{name} takes the keys {listing(keys, 9)}, not {change!r}")
    return {key: value for key, value in change.items() if value is not None}


def changed_relation(relation: Relation, changes: Changes) -> Relation:
    """The relation with the settings that ``changes`` has under its name."""
    keys = "data rows columns weight loss zeros row_bias column_bias exact".split()
    given = _given(changes, relation.name, keys)
    try:
        return relation.replace(matrix=str(given.pop("data", relation.data)), **given)
    except SettingError as error:  # the message has the whole key, so no caller may prefix it
        raise InputError(str(error)) from error


def changed_factor(name: str, options: FactorOptions, changes: Changes) -> FactorOptions:
    """The factor's options with the settings that ``changes`` has under its name."""
    given = _given(changes, name, ("penalty", "regularizer", "nonnegative"))
    added = given.pop("regularizer", [])
    regularizers = [*options.regularizers, *(added if isinstance(added, list) else [added])]
    try:
        return replace(options, regularizers=regularizers, **given)
    except SettingError as error:
        raise InputError(f"{name}.{error}") from error
