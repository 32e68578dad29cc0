"""What every table and figure says about its runs' use of instances without labels."""

from collections.abc import Sequence

from htl.app.runs import Run


def _use(runs: Sequence[Run]) -> str:
    switches = {run.transductive for run in runs}
    mode = "transductive" if switches == {True} else "not transductive"
    mode = "transductive where marked" if len(switches) > 1 else mode
    counts = sorted({run.unlabelled_instances for run in runs})
    amount = f"{counts[0]:,} to {counts[-1]:,}" if len(counts) > 1 else f"{counts[0]:,}"
    return f"{mode}, with {'no' if counts == [0] else amount} unlabelled instances"


def describe_unlabelled(runs: Sequence[Run]) -> str:
    """Whether the runs were transductive, and their unlabelled instances; by method if need be."""
    methods: dict[str, list[str]] = {}
    for method in dict.fromkeys(run.method for run in runs):
        methods.setdefault(_use([run for run in runs if run.method == method]), []).append(method)
    if len(methods) == 1:
        return f"{next(iter(methods)).capitalize()}."
    return " ".join(f"{', '.join(names)}: {use}." for use, names in methods.items())
