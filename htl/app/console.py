"""What a run prints."""

from collections.abc import Mapping
from typing import Any

from htl.data import Records
from htl.evaluation import Evaluation, Protocol


def describe_data(records: Records[Any]) -> str:
    parts = [f"{len(records.target):,} target instances in {len(records.classes)} classes"]
    if records.bridge_target:
        parts.append(f"{len(records.bridge_target):,} bridge rows")
    if records.source:
        parts.append(f"{len(records.source):,} source documents")
    return f"Read {', '.join(parts)}."


def describe_diagnostics(diagnostics: Mapping[str, float]) -> list[str]:
    lines = []
    if (share := diagnostics.get("untranslated_share")) is not None:
        lines.append(f"Dropped for want of a translation: {share:.1%} of the source's word weight.")
    if (share := diagnostics.get("cmf_converged")) is not None:
        lines.append(
            f"The factorization converged on {share:.0%} of the tasks, "
            f"and took {diagnostics['cmf_iterations']:.1f} iterations on average."
        )
    if (belief := diagnostics.get("bridge_trust")) is not None and belief < 0.5:
        lines.append("The bridge does not predict its own held-out rows, so it counts for little.")
    if (share := diagnostics["one_answer_share"]) > 0.25:
        lines.append(
            f"In {share:.0%} of the episodes, the method gave every instance the same class."
        )
    return lines


def accuracy_table(rows: Mapping[str, Evaluation], protocol: Protocol, device: str) -> str:
    """A row for each method, in percent, with its gain over ``orig`` where that is a row."""
    tasks, repeats = next(iter(rows.values())).accuracies.shape
    shots = (
        f"{protocol.total_shots} per task"
        if protocol.total_shots
        else f"{protocol.shots} per class"
    )
    width = max(len(name) for name in ["method", *rows])
    lines = [
        f"tasks: {tasks}   repeats: {repeats}   labels: {shots}   device: {device}",
        f"{'method':<{width}}  accuracy    std   vs orig",
    ]
    for name, row in rows.items():
        line = f"{name:<{width}}  {100 * row.accuracy:7.1f}%  {100 * row.accuracy_std:5.1f}"
        if name != "orig" and "orig" in rows:
            line += f"  {100 * (row.accuracy - rows['orig'].accuracy):+8.1f}"
        lines.append(line)
    return "\n".join(lines)
