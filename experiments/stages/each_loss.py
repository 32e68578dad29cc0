"""A whole default fit under each built-in loss, as a ratio to the squared loss's."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from hydra.utils import instantiate
from omegaconf import OmegaConf

from stages.corpora import corpus, our_factors
from stages.timing import OverLimit, Settings, Side, compare

CONFIGS = {file.stem: file for file in sorted(Path(__file__).parents[2].glob("conf/loss/*.yaml"))}


def time_losses(
    settings: Settings, size: str, names: Sequence[str]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each loss's record, after that of ``squared``. One over the limit has no times."""
    split, squared = corpus(settings, size), None
    for name in dict.fromkeys(["squared", *names]):
        fit = partial(
            our_factors, settings=settings, loss=instantiate(OmegaConf.load(CONFIGS[name]))
        )
        ours = Side(
            partial(fit, split.visible), partial(fit, split.visible[:500], max_iterations=2)
        )
        try:
            runs, _ = compare(ours, lambda _: {}, settings)
        except OverLimit:
            least = f", or {settings.limit / squared:.1f} times squared" if squared else ""
            yield (
                name,
                {"over_limit": settings.limit, "remark": f"over {settings.limit:g} s{least}"},
            )
            continue
        record = {"ours": runs.summary(), "entries": split.visible.nnz}
        squared = record["ours"]["median"] if name == "squared" else squared
        record["recall"] = split.recall(runs.result)
        record["remark"] = f"{split.visible.nnz:,} entries, recall@10 {record['recall']:.2%}"
        if squared:
            record["times_squared"] = record["ours"]["median"] / squared
            record["remark"] = f"{record['times_squared']:.1f} times squared; {record['remark']}"
        yield name, record
