"""Time each stage beside its peers, on the same inputs and threads, and compare their results.

    python experiments/speed.py [--only KEY ...] [--runs N] [--json FILE] [--photos FOLDER]

The peers are the ``bench`` extra, and VLFeat's library. A stage that lacks one is skipped.
OMP_NUM_THREADS sets the threads of all sides. docs/speed.md has the rules.
"""

import argparse
import json
import math
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import peers
import torch
from stages import classifiers, commands, each_loss, factorization, features, recall
from stages.corpora import SIZES
from stages.timing import Case, OverLimit, Settings, compare
from threadpoolctl import threadpool_info

from htl import InputError
from htl.runtime.devices import choose_device

CASES: dict[str, Callable[[Settings], Case]] = {
    "sift": features.sift,
    "kmeans": features.codebook,
    "text": features.text,
    "cmf": factorization.cmf,
    "cmf_tasks": factorization.cmf_tasks,
    "svm": classifiers.svm,
    "tlrisk": classifiers.tlrisk,
    **{
        f"{stage.__name__}/{name}": partial(stage, name=name)
        for stage in (recall.own_loss, recall.warp, recall.warp_stopped)
        for name in ("photos", "paper")
    },
    "pipeline": commands.pipeline,
    "table2": commands.table2,
}
KEYS = [*dict.fromkeys([*(key.partition("/")[0] for key in CASES), *CASES]), "losses"]
Record = dict[str, Any]


def measure(key: str, settings: Settings) -> Record:
    """A stage's times. The ratio is the fastest peer's median over ours."""
    try:
        case = CASES[key](settings)
        own, others = compare(case.ours, case.peers if settings.peers else lambda _: {}, settings)
    except (ImportError, FileNotFoundError) as error:
        return {"remark": f"skipped: {error}"}
    except OverLimit:
        remark = f"ours took over {settings.limit:g} s"
        return {"over_limit": settings.limit, "passed": False, "remark": remark}
    if not others:
        return {"ours": own.summary()}
    passed, remark = case.check(own.result, {name: runs.result for name, runs in others.items()})
    ours, theirs = own.summary(), {name: runs.summary() for name, runs in others.items()}
    fastest = min(theirs.values(), key=lambda peer: peer["median"])
    ratio = {"ratio": fastest["median"] / ours["median"], "lower_bound": fastest["lower_bound"]}
    return {"ours": ours, "peers": theirs, **ratio, "passed": passed, "remark": remark}


def records(options: argparse.Namespace, settings: Settings) -> Iterator[tuple[str, Record]]:
    for key in CASES:
        if not options.only or {key, key.partition("/")[0]} & set(options.only):
            yield key, measure(key, settings)
    for size in options.sizes if "losses" in options.only else []:
        for name, record in each_loss.time_losses(settings, size, options.losses):
            yield f"losses/{size}/{name}", record


def report(key: str, record: Record) -> str:
    """The stage's ratio and remark, and a line for each side."""
    heading = [record.get("remark", "")]
    if "ratio" in record:
        heading.insert(0, f"ratio {'at least ' * record['lower_bound']}{record['ratio']:.2f};")
    lines = [" ".join([f"{key}:", *heading, "" if record.get("passed", True) else "FAILED"])]
    sides = {"ours": record["ours"], **record.get("peers", {})} if "ours" in record else {}
    for name, side in sides.items():
        spread = "{:.3f} to {:.3f} in {}".format(*side["range"], len(side["seconds"]))
        lines.append(f"  {name:18}{side['median']:9.3f} s  ({spread})  {side['note']}")
    return "\n".join(line.rstrip() for line in lines)


def machine(settings: Settings) -> Record:
    """What the times depend on. It lists the BLAS libraries that have been loaded so far."""
    blas = [each for each in threadpool_info() if each["user_api"] == "blas"]
    return {
        "device": str(settings.device),
        "threads": peers.threads(),
        "scale": settings.scale,
        "torch": f"{torch.__version__} {torch.backends.cpu.get_cpu_capability()}",
        "blas": {Path(each["filepath"]).name: each.get("architecture") for each in blas},
    }


def positive(kind: type) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        if not 0 < (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"must be above 0, not {text}")
        return value

    return number


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, data = parser.add_argument, os.environ.get("HTL_TEST_DATA")
    keys = f"{', '.join(KEYS)}; by default all but losses"
    add("--only", choices=KEYS, nargs="+", action="extend", default=[], metavar="KEY", help=keys)
    add("--json", type=Path)
    add("--device", default="cpu")
    add("--no-peers", dest="peers", action="store_false")
    add("--photos", type=Path, default=data and Path(data, "flickr"))
    add("--folder", type=Path, default="outputs/speed", help="keeps inputs and the peers' searches")
    for name, kind, meaning in [
        ("runs", int, "the most runs of each side"),
        ("seconds", float, "a stage starts no further round that would take it past these"),
        ("limit", float, "the seconds after which a run of ours is stopped"),
        ("scale", float, "shrinks the inputs, to try the benchmark out"),
    ]:
        default = getattr(Settings, name)
        add(f"--{name}", type=positive(kind), default=default, help=f"{meaning} ({default:g})")
    add("--losses", choices=each_loss.CONFIGS, nargs="+", default=list(each_loss.CONFIGS))
    add("--sizes", choices=[*SIZES, "photos"], nargs="+", default=["paper"], help="for losses")
    options = parser.parse_args()
    if "photos" in options.sizes and not (options.photos and options.photos.is_dir()):
        parser.error("--sizes photos needs a folder as --photos")
    try:
        options.device = choose_device(options.device)
        if options.json:
            options.json.parent.mkdir(parents=True, exist_ok=True)
    except (InputError, OSError) as error:
        parser.error(str(error))
    return options


def main() -> None:
    options, results = parse(), {}
    settings = Settings(**{each.name: getattr(options, each.name) for each in fields(Settings)})
    os.environ["OMP_NUM_THREADS"] = str(torch.get_num_threads())  # for the peers and all commands
    for key, record in records(options, settings):
        results[key] = record
        print(report(key, record), flush=True)
        if options.json:
            contents = {"machine": machine(settings), "stages": results}
            options.json.write_text(json.dumps(contents, indent=2) + "\n")
    print(*(f"{name}: {value}" for name, value in machine(settings).items()), sep="\n")
    if settings.device.type == "cuda":
        print(f"{features.image_rate(settings):,.0f} images a second from pixels to histograms")
    if failed := [key for key, record in results.items() if not record.get("passed", True)]:
        sys.exit(f"Ours falls short of the peer's result, or of the limit, in {', '.join(failed)}")


if __name__ == "__main__":
    main()
