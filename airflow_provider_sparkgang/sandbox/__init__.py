"""A Kubernetes cluster on this machine, without Docker or root: a real control plane, a simulated node."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from airflow_provider_sparkgang.sandbox.layout import SandboxError

if TYPE_CHECKING:
    from airflow_provider_sparkgang.sandbox.cluster import Sandbox

__all__ = ["Sandbox", "SandboxError"]


def __getattr__(name: str) -> Any:
    # pytest imports this package in every run, also where the extra is not installed.
    if name != "Sandbox":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        from airflow_provider_sparkgang.sandbox.cluster import Sandbox
    except ModuleNotFoundError as missing:
        remedy = "pip install 'airflow-provider-sparkgang[sandbox]'"
        raise SandboxError(f"The sandbox needs {missing.name}. Run: {remedy}") from None
    return Sandbox
