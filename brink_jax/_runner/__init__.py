"""Long runs: chunks, devices, hosts, and finished work on disk."""

from .journal import Journal, recording
from .meter import progress
from .runner import Runner, input_keys
from .snapshot import Snapshot, once
from .steps import Step, in_steps

__all__ = [
    "Journal",
    "Runner",
    "Snapshot",
    "Step",
    "in_steps",
    "input_keys",
    "once",
    "progress",
    "recording",
]
