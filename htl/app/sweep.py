"""What happens around a sweep's jobs, in the process that launched them."""

import json
import shlex
import sys
import time
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from htl.app.results import RESULTS


class Sweep(Callback):
    """A failed job only records its failure, so that the others go on. This reports it."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        self.start = time.time()

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        folder = Path(config.hydra.sweep.dir)
        files = [file for file in folder.rglob(RESULTS) if file.stat().st_mtime >= self.start]
        runs = [json.loads(file.read_text("utf-8")) for file in files]
        print(f"Curves: tensorboard --logdir {shlex.quote(str(folder))}")
        if failed := sum(run["status"] != "ok" for run in runs):
            sys.exit(f"htl: {failed} of {len(runs)} jobs failed")
