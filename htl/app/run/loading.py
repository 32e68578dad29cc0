"""An in-memory cache of problems, so that the jobs of one process extract features once."""

from collections import Counter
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
_loaded: dict[object, tuple[Problem, Tensor, list[str], list[str], Counter[str]]] = {}
"""Each problem with its labels, its notes, what was fitted on test instances and what was left out.
The least recent is first."""


def load_problem(
    records: Records[Any], components: Components, recorder: Recorder
) -> tuple[Problem, Tensor]:
    """`build_problem` on the recorder's device. A cached problem's reports are recorded again."""
    options, device = components.feature_options, recorder.device
    options["transductive"] = components.transductive
    key = records.fingerprint, str(components.network_fingerprints), device, *options.values()
    if key in _loaded:
        problem, labels, notes, purposes, left_out = _loaded.pop(key)
        recorder.counts.update(left_out)
        for note in notes:
            recorder.note(note)
        for purpose in purposes:
            recorder.read_unlabelled(purpose)
    else:
        while len(_loaded) >= _MOST_PROBLEMS:
            del _loaded[next(iter(_loaded))]
        first_note, earlier = len(recorder.notes), recorder.counts.copy()
        problem, labels = build_problem(records, device=device, **options)
        notes, purposes = recorder.notes[first_note:], list(recorder.fitted_on_test)
        left_out = recorder.counts - earlier
        print(describe_data(problem, records), flush=True)
    _loaded[key] = problem, labels, notes, purposes, left_out
    return problem, labels
