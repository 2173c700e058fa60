"""Starts measurements and commands, one process at a time."""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import clock, worker

ROOT = Path(__file__).resolve().parents[2]
Figures = dict[str, Any]

# By default glibc gives each large tensor back to the system, and the page faults that follow
# cost the peers most of their time.
_KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}


@dataclasses.dataclass(kw_only=True)
class Bench:
    """The options of a run, and what it has measured so far."""

    scratch: Path
    shared: Path
    peers: str
    alone: bool
    commands: bool
    cpu_time: bool
    full: bool
    batch_size: int
    cache: Path | None = None
    """Where compiled programs stay between runs, if anywhere."""
    _done: dict[str, Figures] = dataclasses.field(default_factory=dict)

    @property
    def machine(self) -> Figures:
        """The device, and its rate of matrix products."""
        return self.ours("program.machine")

    def file(self, name: str) -> str:
        """The path of a reference file."""
        if not (path := self.shared / name).exists():
            raise FileNotFoundError(f"{path} is missing; give --shared or --alone")
        return str(path)

    def has(self, module: str) -> bool:
        """Whether a peer takes part. If it is not installed, that is said."""
        if self.alone:
            return False
        probe = f"import importlib.util as u; print(int(u.find_spec({module!r}) is not None))"
        found = subprocess.check_output([self.peers, "-c", probe], cwd=ROOT).strip() == b"1"
        if not found:
            print(f"Skipping the peer {module}, which {self.peers} lacks.", file=sys.stderr)
        return found

    def ours(self, name: str, /, **keywords: Any) -> Figures:
        """What `MODULE.FUNCTION(**keywords)` returns, with its peak memory."""
        if not self.alone:
            return self._measure(sys.executable, name, keywords, {})
        # An accelerator is slow to start, so one process does everything.
        if (key := repr((name, keywords))) not in self._done:
            figures = worker.measure(name, keywords)
            self._done[key] = figures | {"peak_bytes": figures.get("program_bytes")}
        return self._done[key]

    def peer(self, name: str, /, **keywords: Any) -> Figures:
        """The same, in the peers' environment."""
        return self._measure(self.peers, name, keywords, _KEEP_MEMORY)

    def command(self, *args: object, **variables: str) -> Figures:
        """The summary of a `brink` command, with its peak memory."""
        return self._once([sys.executable, "-m", "brink_jax", *map(str, args), "--json"], variables)

    def stopwatch(self, *args: object) -> float:
        """The seconds of a `brink` command, from its start to its end."""
        start = time.perf_counter()
        self._run([sys.executable, "-m", "brink_jax", *map(str, args)], {})
        return time.perf_counter() - start

    def _measure(
        self, python: str, name: str, keywords: Figures, variables: Mapping[str, str]
    ) -> Figures:
        command = [python, "-W", "ignore", "-m", worker.__name__, name, json.dumps(keywords)]
        is_cached = {"JAX_ENABLE_COMPILATION_CACHE": str(self.cache is not None)}
        return self._once(command, {**variables, **is_cached})

    def _once(self, command: list[str], variables: Mapping[str, str]) -> Figures:
        if (key := repr((command, variables))) not in self._done:
            output, resident = self._run(command, variables)
            self._done[key] = {"peak_bytes": resident} | json.loads(output)
        return self._done[key]

    def _run(self, command: list[str], variables: Mapping[str, str]) -> tuple[bytes, int]:
        # Without a cache, a run starts with no compiled program, and leaves none behind.
        environment = {**os.environ, **variables, "XDG_CACHE_HOME": str(self.scratch / "cache")}
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        if self.cache:
            environment["JAX_COMPILATION_CACHE_DIR"] = str(self.cache)
        if self.cpu_time:
            environment |= {clock.CPU_TIME: "1", "OMP_NUM_THREADS": "1"}
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            process = subprocess.Popen(
                command, cwd=ROOT, env=environment, stdout=output, stderr=errors
            )
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            output.seek(0)
            errors.seek(0)
            if process.returncode:
                tail = errors.read().decode(errors="replace")[-2000:]
                raise RuntimeError(f"{' '.join(command)} ended with {process.returncode}:\n{tail}")
            return output.read(), usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
