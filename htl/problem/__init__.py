"""What a method may read: the four roles as matrices, and samples of them."""

from htl.problem.roles import (
    Bridge,
    BridgeKind,
    Problem,
    Scaling,
    Selection,
    Source,
    holds_source_instances,
    holds_target_instances,
    scale,
)

__all__ = [
    "Bridge",
    "BridgeKind",
    "Problem",
    "Scaling",
    "Selection",
    "Source",
    "holds_source_instances",
    "holds_target_instances",
    "scale",
]
