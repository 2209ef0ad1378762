"""Digests that tell whether a later try asks for the same job as the driver of an earlier one."""

from collections.abc import Mapping

from airflow_provider_sparkgang.common.scalars import word
from airflow_provider_sparkgang.job import upgrade
from airflow_provider_sparkgang.job.identity import digest
from airflow_provider_sparkgang.schedulers.options import SchedulerOptions
from airflow_provider_sparkgang.spark.job import Job
from airflow_provider_sparkgang.spark.objects.credentials import KEYTAB

#: Raise it when the same input would give another digest.
_VERSION = "1"


def current(
    task_key: str,
    job: Job,
    defaults: Mapping[str, str],
    options: SchedulerOptions | None,
    executors: int | None,
) -> str:
    """Of what the user gave. ``job`` has nothing of ours yet, apart from ``defaults``."""
    defaults = {**upgrade.DEFAULT_CONF, **defaults}
    job = job.with_conf({}, without=[key for key in defaults if job.conf.get(key) == defaults[key]])
    return f"{_VERSION}:{digest(task_key, _parts(job), options and _given(options), executors)}"


def is_comparable(stored: str) -> bool:
    return stored.startswith(f"{_VERSION}:")


def _parts(job: Job) -> tuple[object, ...]:
    # OpenLineage names the try in the conf, and a connection's keytab is in a new folder each time.
    conf = {
        key: value for key, value in job.conf.items() if not key.startswith(("spark.openlineage.", KEYTAB))
    }
    parts: tuple[object, ...]
    parts = job.application, job.arguments, job.main_class, job.proxy_user, conf, job.templates
    if job.requirements:
        parts += (job.requirements,)
    # Not the values: whoever reads the pod could test guesses, and a new token is no reason to stop a job.
    return (*parts, sorted(job.secret_env)) if job.secret_env else parts


def _given(options: SchedulerOptions) -> dict[str, object]:
    given: dict[str, object] = {"name": options.name}
    for name in options.flags.keys() - options.installation_fields:
        value, default = getattr(options, name), getattr(type(options), name)
        if word(value) not in (None, word(default)):
            given[name] = value if isinstance(value, dict | list) else word(value)
    return given
