"""The flags that come before a command."""

import click

from .._base.errors import InputError

_SHARED_BETWEEN_HOSTS = ("certify", "fuzz", "boundary")


@click.group()
@click.option(
    "--coordinator", metavar="HOST:PORT", help="Share the work between hosts: where process 0 is."
)
@click.option("--processes", type=click.IntRange(1), metavar="N", help="How many take part.")
@click.option(
    "--process-id", type=click.IntRange(0), metavar="I", help="Which this is. Process 0 writes."
)
@click.option(
    "--cluster", type=click.Choice(["slurm", "tpu"]), help="Let JAX find those three on a cluster."
)
@click.version_option(package_name="brink-jax", message="%(version)s", help="Print the version.")
@click.version_option("brink", "--name", message="%(version)s", help="Print the name.")
@click.pass_context
def brink(
    context: click.Context,
    /,
    coordinator: str | None,
    processes: int | None,
    process_id: int | None,
    cluster: str | None,
) -> None:
    """Find where a classifier's decision changes, or prove that it does not."""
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

    hosts.join(coordinator, processes, process_id, cluster)
