"""The flags that come before a command."""

import enum
from typing import Annotated

import typer

from .._base.errors import InputError

_SHARED_BETWEEN_HOSTS = ("certify", "fuzz", "boundary")


class Cluster(enum.StrEnum):
    SLURM = "slurm"
    TPU = "tpu"


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("brink-jax"))
        raise typer.Exit


def _print_name(asked: bool) -> None:
    if asked:
        print("brink")
        raise typer.Exit


def flags(
    context: typer.Context,
    coordinator: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Share the work between hosts: where process 0 is."),
    ] = None,
    processes: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="How many processes take part.")
    ] = None,
    process_id: Annotated[
        int | None, typer.Option(min=0, metavar="I", help="Which this is. Process 0 writes.")
    ] = None,
    cluster: Annotated[
        Cluster | None, typer.Option(help="Let JAX find those three on such a cluster.")
    ] = None,
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
    name: Annotated[
        bool, typer.Option("--name", callback=_print_name, is_eager=True, help="Print the name.")
    ] = False,
) -> None:
    given = [x is not None for x in (coordinator, processes, process_id)]
    if not (cluster or any(given)):
        return
    if not (cluster or all(given)):
        raise InputError("--coordinator, --processes and --process-id go together, or --cluster")
    host, _, port = (coordinator or "").rpartition(":")
    if coordinator is not None and not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(
            f"--coordinator {coordinator}: expected a host and a port, as in node0:8476"
        )
    if processes and process_id and process_id >= processes:
        raise InputError(f"--process-id {process_id}: the ids are 0 to {processes - 1}")
    if context.invoked_subcommand not in _SHARED_BETWEEN_HOSTS:
        raise InputError(f"only {', '.join(_SHARED_BETWEEN_HOSTS)} run on several hosts")
    from .._runner import hosts

    hosts.join(coordinator, processes, process_id, cluster and cluster.value)
