"""An in-memory cache of problems, so that the jobs of one process extract features once."""

from typing import Any

from torch import Tensor

from htl.app.components import Components
from htl.app.console import describe_data
from htl.app.run.recorder import Recorder
from htl.data import Records
from htl.features import build_problem
from htl.problem import Problem

_MOST_PROBLEMS = 3
"""Enough for a sweep over methods, which read up to three different sets of roles."""
_loaded: dict[object, tuple[Problem, Tensor, list[str], list[str]]] = {}
"""Each problem with its labels, notes and what was fitted on test instances, least recent first."""


def load_problem(
    records: Records[Any], components: Components, recorder: Recorder
) -> tuple[Problem, Tensor]:
    """`build_problem` on the recorder's device. A cached problem's reports are recorded again."""
    options, device = components.feature_options, recorder.device
    key = records.fingerprint, str(components.images.fingerprint), device, *options.values()
    if key in _loaded:
        problem, labels, notes, purposes = _loaded.pop(key)
        for note in notes:
            recorder.note(note)
        for purpose in purposes:
            recorder.read_unlabelled(purpose)
    else:
        while len(_loaded) >= _MOST_PROBLEMS:
            del _loaded[next(iter(_loaded))]
        first_note = len(recorder.notes)
        problem, labels = build_problem(records, device=device, **options)
        notes, purposes = recorder.notes[first_note:], list(recorder.fitted_on_test)
        print(describe_data(problem, records), flush=True)
    _loaded[key] = problem, labels, notes, purposes
    return problem, labels
