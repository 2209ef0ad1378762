"""Picks the command. Each is a module with ``main``, imported only when it is asked for."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from airflow_provider_sparkgang import __version__

#: Name: module, and what it does.
_COMMANDS = {
    "plan": ("jobs", "show a job's gang and manifests, offline"),
    "check": ("jobs", "ask a cluster whether the gang can start; creates nothing"),
    "submit": ("jobs", "run a job, with live progress"),
    "why": ("why", "say why an application, ours or not, waits or has failed"),
    "sweep": ("sweep", "list what is ours in a cluster, and remove what was left"),
    "sandbox": ("sandbox", "run a cluster on this machine, without Docker"),
    "demo": ("demo", "run a DAG with real Spark in the sandbox"),
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="sparkgang",
        description="Gang-scheduled Spark on Kubernetes.\n\n"
        + "\n".join(f"  {name:<9}{text}" for name, (_, text) in _COMMANDS.items()),
        epilog="Exit status: 0 is fine, 1 is an error finding or a failed job, 2 is wrong usage.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("command", choices=_COMMANDS, metavar="COMMAND", help="each has a --help of its own")
    command = parser.parse_args(argv[:1]).command
    try:
        status: int = import_module(f"{__package__}.{_COMMANDS[command][0]}").main(command, argv[1:])
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 1
    return status
