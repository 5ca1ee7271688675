"""Runs scenarios on the virtual-time rig of tests/model."""

import hashlib
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Iterable, Optional, Sequence

from .rig import RunFailed

RIG = Path(__file__).resolve().parents[2] / "tests/model"

# Each model of hardware is a profile of the emulated machine, and the parameters that differ from
# the defaults in tests/model/options.h.
HARDWARE = {
    "p5": ("p5", ""),
    "p5en": ("p5en", "hop=9300 bandwidth=24.2"),
    "p6-b200": ("p6-b200", "hop=9300 bandwidth=48.4"),
    "jitter": ("p5", "jitter=4000 operation=900"),
    "queueing": ("p5", "queueing=1"),
    "fast-cpu": ("p5", "instruction=0.1 locked=3 fence=10 doorbell=25 miss=40 loopback=0.2"),
}

Figures = dict[str, float]


@dataclass(frozen=True)
class Run:
    """One process of the rig."""

    scenario: str  # The rig's arguments, such as "ring ranks=8 protocol=LL".
    hardware: str = "p5"
    settings: tuple[tuple[str, str], ...] = ()  # Environment variables, with their values.


class Model:
    """Runs one plugin on the rig, and remembers each run's figures."""

    def __init__(self, build: Path, plugin: Path, prefixes: tuple[str, ...],
                 parameters: Sequence[str] = (), cache: Optional[Path] = None) -> None:
        """Only the caller's variables that start with one of `prefixes` reach the plugin.

        `parameters` are words of the form NAME=VALUE, which override those of the hardware. If
        `cache` names a folder, the figures are also kept there for later commands.
        """
        self.build, self.plugin, self.parameters, self.cache = build, plugin, parameters, cache
        self.settings = {name: value for name, value in sorted(os.environ.items())
                         if name.startswith(prefixes)}
        self.figures: dict[Run, Figures] = {}
        sources = sorted([*RIG.glob("*.cpp"), *RIG.glob("*.h"), RIG / "run"])
        self.digest = hashlib.sha256(b"".join(path.read_bytes() for path in [plugin, *sources]))

    def measure(self, runs: Iterable[Run]) -> None:
        """Adds the runs to `figures`, using every processor."""
        wanted = [run for run in dict.fromkeys(runs) if run not in self.figures]
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            self.figures.update(zip(wanted, pool.map(self._measure, wanted)))

    def _measure(self, run: Run) -> Figures:
        profile, parameters = HARDWARE[run.hardware]
        kind, *options = run.scenario.split()
        words = [kind, *parameters.split(), *self.parameters, *options]
        settings = self.settings | dict(run.settings)
        key = self.digest.copy()
        key.update(repr((profile, words, settings)).encode())
        kept = self.cache / f"{key.hexdigest()[:32]}.json" if self.cache else None
        if kept and kept.exists():
            return dict(json.loads(kept.read_text()))

        command = [str(RIG / "run"), str(self.build), profile, str(self.plugin), *words]
        done = subprocess.run(command, env={"PATH": os.environ["PATH"], **settings},
                              capture_output=True, text=True, errors="replace")
        if done.returncode != 0:
            raise RunFailed(f"{self.plugin} failed on the model of {run.hardware}, in "
                            f"\"{run.scenario}\", with status {done.returncode}:\n{done.stderr}")
        pairs = (word.split("=") for word in done.stdout.splitlines()[-1].split())
        figures = {name: float(value) for name, value in pairs}
        if kept:
            kept.parent.mkdir(parents=True, exist_ok=True)
            kept.write_text(json.dumps(figures))
        return figures
