"""Run every table and figure of both papers, and write their reports.

    python experiments/reproduce.py DATA

DATA holds a folder for each data set: photographs where there is a ``target`` folder, and
English-to-German text where there is a ``target.csv``. Run again, it skips what has finished.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

from htl.app.report.main import write_report

TEXT_EXPERIMENTS = {"tlrisk_table3"}


def sweeps(data: Path) -> Iterator[tuple[Path, str, list[str]]]:
    """Each data set with each experiment that fits it, and the overrides that select the data."""
    configs = files("htl.conf").joinpath("experiment").iterdir()
    names = sorted(config.name.removesuffix(".yaml") for config in configs)
    published = [name for name in names if name.startswith(("tlrisk_", "htlic_"))]
    for folder in sorted(data.iterdir()):
        for name in published:
            if name in TEXT_EXPERIMENTS and (folder / "target.csv").exists():
                yield folder, name, ["data=text", "data.target_language=german"]
            elif name not in TEXT_EXPERIMENTS and (folder / "target").is_dir():
                yield folder, name, ["data=photos"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("overrides", nargs="*", help="given to every sweep, as in +preset=paper")
    parser.add_argument("--output", type=Path, default=Path("multirun/papers"))
    options = parser.parse_intermixed_args()
    if not options.data.is_dir() or not (planned := list(sweeps(options.data))):
        sys.exit(f"{options.data} holds no folder of a data set")
    failed = []
    for folder, name, selection in planned:
        start, output = time.perf_counter(), options.output / folder.name / name
        output.mkdir(parents=True, exist_ok=True)
        settings = f"+experiment={name}", f"data.root={folder}", f"hydra.sweep.dir={output}"
        command = [Path(sys.executable).with_name("htl"), *selection, *settings, *options.overrides]
        with (output / "output.log").open("wb") as log:
            if subprocess.run(command, stdout=log, stderr=log).returncode:
                failed.append(str(output / "output.log"))
        if any(output.glob("*/results.json")):
            write_report([output], output)
        print(f"{time.perf_counter() - start:6.1f} s  {output}", flush=True)
    if failed:
        sys.exit(f"Jobs failed; see {', '.join(failed)}")


if __name__ == "__main__":
    main()
