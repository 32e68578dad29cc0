"""The resolvers by which an experiment sweeps those parts of a benchmark that are present."""

from typing import Any

from htl.runtime.tuning import quick_imports


def webis_pairs(*settings: Any) -> str:
    """`present_pairs`, as the values of a sweep."""
    with quick_imports():
        from htl.data.webis import present_pairs

    return ",".join(present_pairs(*settings))


def office_domains(root: str) -> str:
    """`present_domains`, as the values of a sweep."""
    with quick_imports():
        from htl.data.office import present_domains

    return ",".join(present_domains(root))
