"""Features that the jobs of one process share."""

from typing import Any

import torch
from torch import Tensor

from htl.app.components import Components
from htl.app.console import describe_data
from htl.app.run.recorder import Recorder
from htl.data import Records
from htl.features import build_problem
from htl.problem import Problem

_KEPT = 3
"""Enough for a sweep over methods, whose roles make up to that many problems."""
_loaded: dict[object, tuple[Problem, Tensor, list[str]]] = {}


def load_problem(
    records: Records[Any], parts: Components, device: torch.device, recorder: Recorder
) -> tuple[Problem, Tensor]:
    key = (
        records.fingerprint,
        parts.images,
        str(parts.images.fingerprint),
        parts.text,
        parts.cache,
        device,
        parts.summarise,
    )
    if key in _loaded:
        problem, labels, notes = _loaded.pop(key)
        for note in notes:
            recorder.note(note)
    else:
        while len(_loaded) >= _KEPT:
            del _loaded[next(iter(_loaded))]
        earlier = len(recorder.notes)
        problem, labels = build_problem(
            records,
            images=parts.images,
            text=parts.text,
            device=device,
            cache=parts.cache,
            summarise=parts.summarise,
        )
        notes = recorder.notes[earlier:]
        print(describe_data(problem, records), flush=True)
    _loaded[key] = problem, labels, notes
    return problem, labels
