"""Runs a plugin, or bare libfabric, inside the namespaces that emulated_bench.sh has made."""

import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Mapping, Optional, Sequence

ROOT = "10.77.9.1:29600"
LONGEST_RUN = 300  # Seconds after which a rank is killed.
TRANSPORTS = {
    "efa": {"FI_PROVIDER": "efa"},
    "tcp": {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "open0", "NCCL_SOCKET_IFNAME": "open0"},
}


class RunFailed(Exception):
    pass


@dataclass(frozen=True)
class Contender:
    """One of the things being compared: a plugin with its settings, or bare libfabric."""

    name: str
    plugin: Optional[Path]  # None measures bare libfabric, with no plugin.
    settings: Mapping[str, str] = field(default_factory=dict)


class Rig:
    def __init__(self, weft: Optional[Path] = None) -> None:
        self.build = Path(os.environ["BENCH_BUILD"]).resolve()
        self.weft = Contender("Weft", weft or self.build / "libnccl-net-weft.so")
        self.processors = sorted(os.sched_getaffinity(0))[:2]
        if len(self.processors) < 2:
            raise RunFailed("each of the two ranks needs a processor of its own")
        # Not every plugin reads SYSFS_PATH, so the emulated sysfs is mounted over the real one. The
        # mount is visible only in the mount namespace that emulated_bench.sh has made.
        subprocess.run(["mount", "--bind", os.environ["SYSFS_PATH"], "/sys"], check=True)

    def _environment(self, transport: str, contender: Contender) -> dict[str, str]:
        return {
            **os.environ,
            "LD_PRELOAD": os.environ["LD_PRELOAD"] + ":libhost-only.so",
            "LD_LIBRARY_PATH": f"{os.environ['LD_LIBRARY_PATH']}:{self.build}/tests/peer",
            "WEFT_EVENTS_DIR": "none",
            **TRANSPORTS[transport],
            **contender.settings,
        }

    def run(self, transport: str, contender: Contender, command: Sequence[str], ranks: int) -> str:
        """Runs the command once for each rank, and returns what rank 0 printed."""
        with TemporaryFile("w+") as output, TemporaryFile("w+", errors="replace") as errors:
            started = [
                subprocess.Popen(
                    ["nsenter", f"--net=/run/netns/rank{rank}", "timeout", "-sKILL",
                     str(LONGEST_RUN), "taskset", "-c", str(self.processors[rank]), *command],
                    env={**self._environment(transport, contender),
                         "RANK": str(rank), "WORLD_SIZE": str(ranks)},
                    stdout=output if rank == 0 else subprocess.DEVNULL,
                    stderr=errors,
                )
                for rank in range(ranks)
            ]
            statuses = [process.wait() for process in started]
            output.seek(0)
            errors.seek(0)
            if any(statuses):
                raise RunFailed(f"{contender.name} failed on {transport}, in "
                                f"{' '.join(command)}:\n{errors.read()}")
            return output.read()

    def bench(self, transport: str, contender: Contender, flags: str) -> list[dict[str, Any]]:
        subject = ["--plugin", str(contender.plugin)] if contender.plugin else ["--floor"]
        command = [str(self.build / "weft"), "bench", *flags.split(), *subject,
                   "--root", ROOT, "--timeout", "30", "--json"]
        return list(json.loads(self.run(transport, contender, command, 2))["results"])
