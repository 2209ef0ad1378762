"""What Airflow adds to a job's own settings: who owns it, configuration, a ``spark`` connection, secrets."""

from __future__ import annotations

import base64
import binascii
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from airflow.sdk import ObjectStoragePath, Variable

from airflow_provider_sparkgang import version_compat
from airflow_provider_sparkgang.hooks.connection import find_connection
from airflow_provider_sparkgang.lifecycle.order import Order, Surroundings, make_order
from airflow_provider_sparkgang.lifecycle.owner import Owner, digest
from airflow_provider_sparkgang.schedulers.handwritten import word
from airflow_provider_sparkgang.spark.job import K8S
from airflow_provider_sparkgang.values.documents import MAX_BYTES
from airflow_provider_sparkgang.values.findings import Failure, error
from airflow_provider_sparkgang.values.scalars import boolean
from airflow_provider_sparkgang.version_compat import conf

DEFAULT_NAME = "arrow-spark"
_SPARK_DEFAULT = "spark_default"
_VARIABLE = "sparkgang_installation"


def option(name: str) -> str | None:
    return word(conf.get("sparkgang", name, fallback=None))


def scheduler_defaults() -> dict[str, str | None]:
    return {"rest_url": option("yunikorn_rest_url"), "version": option("yunikorn_version")}


def owner_of(context: Mapping[str, Any] | None, ordinal: int = 0) -> Owner:
    if context is None:
        return Owner(option("installation") or "none", "hook", "hook", uuid.uuid4().hex)
    ti = context["ti"]
    index = -1 if ti.map_index is None else ti.map_index
    return Owner(_installation(), ti.dag_id, ti.task_id, ti.run_id, index, ti.try_number, str(ti.id), ordinal)


def _installation() -> str:
    """Two installations with the same DAGs have the same run ids, and must not remove each other's jobs."""
    if name := option("installation"):
        return name
    if not (name := Variable.get(_VARIABLE, default=None)):
        Variable.set(
            _VARIABLE,
            drawn := uuid.uuid4().hex,
            description="Marks this Airflow's Spark jobs. Do not change or copy it.",
        )
        name = Variable.get(_VARIABLE, default=drawn)  # another task may have been quicker
    # Variables get copied from one installation to another, and base URLs do not.
    return digest(name, conf.get("api", "base_url", fallback=None))[:12]


@contextmanager
def order_for(
    settings: Mapping[str, Any],
    owner: Owner,
    context: Mapping[str, Any] | None,
    *,
    namespace: str | None,
    deadline: float | None = None,
) -> Iterator[Order]:
    """A context manager, since a connection's keytab is a file only for as long as it is needed."""
    settings = dict(settings)
    defaults = {"spark.app.name": DEFAULT_NAME} | ({f"{K8S}namespace": namespace} if namespace else {})
    connection = find_connection(word(settings.pop("conn_id", None)), default=_SPARK_DEFAULT)
    names = [
        *version_compat.DEFAULT_SENSITIVE_FIELDS,
        *(conf.get("core", "sensitive_var_conn_names", fallback="") or "").split(","),
    ]
    with tempfile.TemporaryDirectory(prefix="sparkgang-") as folder:
        # Airflow's own default connection is for YARN, and says nothing about this job.
        if connection and (
            connection.conn_id != _SPARK_DEFAULT
            or _master(connection).startswith("k8s://")
            or not connection.host
        ):
            defaults |= _spark_defaults(connection, Path(folder))
            settings["spark_binary"] = settings.get("spark_binary") or connection.extra_dejson.get(
                "spark-binary"
            )
        dag_file = context and getattr(context["dag"], "fileloc", None)
        around = Surroundings(
            owner=owner,
            base=Path(dag_file).parent if dag_file else None,
            defaults=defaults,
            fetch=_fetch,
            scheduler=option("scheduler"),
            scheduler_defaults=scheduler_defaults(),
            secret_names=tuple(sorted(names)),
            mask=version_compat.redact,
            deadline=deadline,
            gate=boolean(option("quota_gate") or True, what="[sparkgang] quota_gate"),
        )
        order = make_order(settings, around)
        for secret in order.redactor.values:
            version_compat.mask_secret(secret)
        yield order


def _master(connection: Any) -> str:
    """A connection that was made from a URI has its scheme in the type."""
    host = (connection.host or "").strip()
    scheme = f"{connection.conn_type}://" if "://" not in host and connection.conn_type == "k8s" else ""
    return f"{scheme}{host}{f':{connection.port}' if connection.port and host else ''}"


def _spark_defaults(connection: Any, folder: Path) -> dict[str, str]:
    extras = connection.extra_dejson
    if "spark-home" in extras:
        message = f"the connection {connection.conn_id} has spark-home, which is not supported."
        raise Failure(error("InvalidJob", message, "remove it, and put spark-submit on the PATH."))
    defaults = {
        "spark.master": _master(connection),
        f"{K8S}namespace": word(extras.get("namespace")),
        "spark.submit.deployMode": word(extras.get("deploy-mode")),
        "spark.kerberos.principal": word(extras.get("principal")),
    }
    if keytab := word(extras.get("keytab")):
        try:
            (folder / "connection.keytab").write_bytes(base64.b64decode(keytab))
        except (binascii.Error, ValueError):
            message = f"the keytab of the connection {connection.conn_id} is not base64."
            raise Failure(error("InvalidJob", message, "encode the file with base64.")) from None
        defaults["spark.kerberos.keytab"] = str(folder / "connection.keytab")
    return {key: value for key, value in defaults.items() if value}


def _fetch(url: str) -> bytes:
    with ObjectStoragePath(url).open("rb") as file:  # type: ignore[no-untyped-call]
        return bytes(file.read(MAX_BYTES + 1))
