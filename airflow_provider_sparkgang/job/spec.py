"""Everything that a user asked for, checked as far as that can be done without a cluster."""

import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

from airflow_provider_sparkgang import schedulers
from airflow_provider_sparkgang.common import defaults, labels, pods
from airflow_provider_sparkgang.common.findings import Failure, Finding, error, invalid_job, warning
from airflow_provider_sparkgang.common.formatting import count
from airflow_provider_sparkgang.common.resources import Manifest
from airflow_provider_sparkgang.common.scalars import agreed, boolean, choice, integer, seconds, word
from airflow_provider_sparkgang.job import default_conf, digests, retries, secret_places, upgrade, validation
from airflow_provider_sparkgang.job.identity import TaskIdentity
from airflow_provider_sparkgang.job.state import Goal, Keep
from airflow_provider_sparkgang.job.submitter import choose_submitter
from airflow_provider_sparkgang.schedulers import selection
from airflow_provider_sparkgang.schedulers.backend import Backend
from airflow_provider_sparkgang.schedulers.handwritten import object_name
from airflow_provider_sparkgang.schedulers.options import SchedulerOptions
from airflow_provider_sparkgang.spark.checks import early, process_limits
from airflow_provider_sparkgang.spark.job import K8S, ROLES, Job
from airflow_provider_sparkgang.spark.objects import expansion
from airflow_provider_sparkgang.spark.reading import build_job
from airflow_provider_sparkgang.spark.redaction import Redactor
from airflow_provider_sparkgang.spark.settings import placement
from airflow_provider_sparkgang.spark.settings.conf import ARGUMENT_KEYS, ineffective
from airflow_provider_sparkgang.spark.settings.merging import read_mapping
from airflow_provider_sparkgang.spark.settings.sizing import Sizing, size_job
from airflow_provider_sparkgang.spark_application import webhook
from airflow_provider_sparkgang.spark_application.manifest import Application, read_application

#: The settings that are about the gang and the wait, and not about Spark, with their defaults.
_OWN: dict[str, Any] = {
    **dict.fromkeys(("scheduler", "min_executors", "application_file", "spark_binary", "skip_checks")),
    "priority_class": None,
    **dict.fromkeys(retries.NAMES),
    **dict.fromkeys(("wait_for_completion", "get_logs", "get_usage", "durable"), True),
    "submitter": defaults.SUBMITTER,
    "queue_timeout": defaults.QUEUE_TIMEOUT,
    "startup_timeout": defaults.STARTUP_TIMEOUT,
    "keep_driver": defaults.KEEP_DRIVER,
    "share_gang": False,
    "early_executors": False,
    "gang_idle_timeout": defaults.GANG_IDLE_TIMEOUT,
}
NAMES = frozenset(_OWN)
#: What an Airflow task adds to the user's settings.
_OF_THE_TASK = ("do_xcom_push", "lineage_conf", "argument_secrets", "default_name")


@dataclass(frozen=True)
class SubmitContext:
    """What the caller knows beside the job's own settings."""

    identity: TaskIdentity
    base: Path | None = None
    #: Conf for the keys that the job does not set.
    defaults: Mapping[str, str] = field(default_factory=dict)
    #: A ``spark`` connection's conf, which overrides a properties file too.
    connection: Mapping[str, str] = field(default_factory=dict)
    fetch: Callable[[str], bytes] | None = None
    scheduler: str | None = None
    #: The options for a scheduler that is given by name, and those for any that leaves them out.
    scheduler_options: Mapping[str, Any] = field(default_factory=dict)
    scheduler_defaults: Mapping[str, Any] = field(default_factory=dict)
    #: Parts of names that mark a secret, and a function that hides those which the caller knows by value.
    secret_names: tuple[str, ...] = ()
    mask: Callable[[str], str] = str
    #: What ``mask`` hides only because we took it for a secret by its name.
    guessed_secrets: Collection[str] = ()
    #: The labels that SparkKubernetesOperator would put on the pods of a manifest.
    task_labels: Callable[[], Mapping[str, str]] | None = None
    deadline: float | None = None
    gate: bool = True
    #: The ``spark.app.name`` of a job that has none, and what the names of its pods start with.
    app_name: str | None = None
    name_prefix: str | None = None


@dataclass(frozen=True)
class JobSpec:
    context: SubmitContext
    job: Job
    sizing: Sizing
    scheduler: Backend
    #: Nobody chose the back end, so the user may not know that the job has no gang.
    is_fallback: bool
    #: The back end's own.
    settings: Any
    executors: int
    #: As the user wrote it. Without it, one executor is enough for the job to go on.
    min_executors: int | None
    #: We create those executors beside the driver. It is false if that was asked for, and cannot be done.
    early_executors: bool
    #: The path of ``spark-submit``, or None for native submission.
    program: str | None
    why_submitter: str
    queue_timeout: float
    startup_timeout: float
    share_gang: bool
    #: How long a shared gang stays while it has no task to run. It is above zero.
    gang_idle_timeout: float
    goal: Goal
    get_logs: bool
    get_usage: bool
    keep_driver: Keep
    #: A later try may adopt the job.
    durable: bool
    #: The codes of preflight errors that only warn.
    skip_checks: frozenset[str]
    retries: retries.Retries
    warnings: tuple[Finding, ...]
    redactor: Redactor
    #: The secrets that the cluster's objects do not give away by their names, each with its setting.
    unnamed_secrets: Mapping[str, str] = field(repr=False)
    digest: str

    def matches(self, driver: Manifest) -> bool:
        """Whether this driver of an earlier try runs the job that is asked for now."""
        if digests.is_comparable(stored := pods.annotations(driver).get(labels.DIGEST, "")):
            return stored == self.digest
        is_own = pods.labels(driver).get(labels.TASK_KEY) == self.context.identity.task_key
        return is_own and upgrade.runs_the_same_application(driver, self.job)


def make_spec(given: Mapping[str, Any], context: SubmitContext) -> JobSpec:
    """``given`` has the operator's argument names."""
    validation.refuse_undecodable({**given, **context.scheduler_options, **context.defaults})
    own = _OWN | {name: given[name] for name in _OWN if word(given.get(name)) is not None}
    settings = {name: value for name, value in given.items() if name not in (*_OWN, *_OF_THE_TASK)}
    env_keys = {f"{K8S}driverEnv.{name}" for name in _names_in(settings.get("env_vars"))}
    has_own_arguments = word(settings.get("application_args")) is not None
    manifest = own["application_file"] and read_application(
        own["application_file"], context.base, context.fetch
    )
    arguments = _keys_of(settings) if manifest else set()
    if manifest:
        settings = _merged(manifest, settings)
    has_scheduler = own["scheduler"] or (manifest and manifest.scheduler)
    settings["default_conf"] = default_conf.applicable(settings, scheduler=has_scheduler)
    job = build_job(
        settings,
        base=context.base,
        defaults=context.defaults,
        connection=context.connection,
        fetch=context.fetch,
        # Under the Spark Operator, this machine's Spark and Hadoop had no part in the job.
        environ={} if manifest else os.environ,
    )
    validation.refuse_our_metadata(job)
    job = _with_lineage(job, given.get("lineage_conf") or {})
    is_unnamed = not job.conf.get("spark.app.name")
    if is_unnamed:
        job = replace(job, name_prefix=job.name_prefix or context.name_prefix)
    names, task_key = selection.names_in(job, manifest), context.identity.task_key
    chosen = selection.choose(own["scheduler"], names, context.scheduler)
    backend = chosen or schedulers.find(selection.FALLBACK)
    options = selection.with_manifest(_options(own["scheduler"], backend, context), manifest)
    if priority_class := object_name(own["priority_class"], "priority_class", "InvalidJob"):
        options, job = backend.with_priority_class(options, job, priority_class)
    asked = own["min_executors"]
    asked = None if asked is None else integer(asked, what="min_executors", minimum=0)
    digest = digests.current(task_key, job, context.defaults, options if chosen else None, asked)
    default_name = given.get("default_name") or context.app_name
    if is_unnamed and default_name:
        job = job.with_conf({"spark.app.name": default_name})
    job = selection.with_scheduler_name(job, backend, options, names)
    config = backend.configure(selection.with_defaults(options, context.scheduler_defaults), job)
    written = config.job
    job = expansion.as_written(written, env_keys, arguments=has_own_arguments)
    process_limits.check(job)
    waits = boolean(own["wait_for_completion"], what="wait_for_completion")
    # The result of a detached job is a sensor's to collect.
    job = replace(job, collects_result=bool(given.get("do_xcom_push", True)) or not waits)
    program, why_submitter = choose_submitter(own, job)
    if manifest:
        job = webhook.with_last_word(job, manifest, arguments, native=not program)
        if context.task_labels:
            name = context.identity.task_id if is_unnamed else job.name
            job = webhook.with_task(job, context.task_labels(), name)
    sizing = size_job(job)
    executors, too_few = _executors(asked, config.executors, sizing)
    is_early, why_not_early = False, None
    if boolean(own["early_executors"], what="early_executors") and executors:
        why_not_early = backend.why_not_early(sizing) or early.why_not(job, sizing, executors, program)
        is_early = why_not_early is None
    about_the_gang = [*too_few, *([early.ordinary_start(why_not_early)] if why_not_early else [])]
    unnamed_secrets = secret_places.find_unnamed(written, context.mask, context.guessed_secrets)
    unnamed_secrets |= given.get("argument_secrets") or {}
    return JobSpec(
        context=context,
        job=job,
        sizing=sizing,
        scheduler=backend,
        is_fallback=chosen is None,
        settings=config.settings,
        executors=executors,
        min_executors=asked,
        early_executors=is_early,
        program=program,
        why_submitter=why_submitter
        + (f"; its defaults are from {job.defaults_file}" if job.defaults_file else ""),
        queue_timeout=seconds(own["queue_timeout"], what="queue_timeout"),
        startup_timeout=seconds(own["startup_timeout"], what="startup_timeout"),
        share_gang=boolean(own["share_gang"], what="share_gang"),
        gang_idle_timeout=_idle_timeout(own["gang_idle_timeout"]),
        goal="succeeded" if waits else "running",
        get_logs=boolean(own["get_logs"], what="get_logs"),
        get_usage=boolean(own["get_usage"], what="get_usage"),
        keep_driver=choice(own["keep_driver"], get_args(Keep), what="keep_driver"),
        durable=boolean(own["durable"], what="durable"),
        skip_checks=validation.checks_to_skip(own["skip_checks"]),
        retries=retries.Retries.of(own),
        warnings=(*(manifest.warnings if manifest else ()), *job.warnings, *config.warnings, *about_the_gang),
        redactor=Redactor(
            {**job.conf, **{key: written.conf[key] for key in env_keys}},
            written.arguments,
            context.secret_names,
            templates=job.templates.values(),
            secrets=job.secret_env,
            certain=unnamed_secrets,
            mask=context.mask,
        ),
        unnamed_secrets=unnamed_secrets,
        digest=digest,
    )


def _idle_timeout(given: object) -> float:
    timeout = seconds(given, what="gang_idle_timeout")
    if timeout == 0:
        message = "gang_idle_timeout is 0, so a shared gang would end before its first task arrives."
        raise invalid_job(message, "set it to a duration such as 2m.")
    return timeout


def _names_in(env_vars: object) -> list[str]:
    with suppress(Failure):  # building the job says what is wrong, together with its other faults
        return list(read_mapping(env_vars, "env_vars"))
    return []


def _with_lineage(job: Job, lineage_conf: Mapping[str, Mapping[str, str]]) -> Job:
    """Adds each group of OpenLineage's settings, unless the job has a key with its prefix from any source."""
    for prefix, injected in lineage_conf.items():
        if not any(key.startswith(prefix) for key in job.conf):
            job = job.with_conf(injected)
    return job


def _merged(manifest: Application, settings: dict[str, Any]) -> dict[str, Any]:
    """An argument beside a manifest replaces the manifest's value, as with the Spark Operator's operator."""
    given = {name: value for name, value in settings.items() if word(value) is not None}
    for role in ROLES:
        if (name := f"{role}_pod_template") in given and name in manifest.settings:
            message = f"{name} would replace what the manifest says of that pod, such as its volumes."
            raise invalid_job(message, f"move it to the manifest's spec.{role}.template.")
    replaced = _keys_of(given)
    kept = {key: value for key, value in manifest.settings["conf"].items() if key not in replaced}
    conf = kept | read_mapping(given.get("conf", {}), "conf")
    return {**manifest.settings, **given, "conf": conf}


def _keys_of(settings: Mapping[str, Any]) -> set[str]:
    """The keys of the conf that these arguments set."""
    given = {name: value for name, value in settings.items() if word(value) is not None}
    keys = {ARGUMENT_KEYS[name] for name in given.keys() & ARGUMENT_KEYS.keys()}
    keys |= {f"{K8S}driverEnv.{name}" for name in read_mapping(given.get("env_vars", {}), "env_vars")}
    keys |= {placement.NODE_SELECTOR + label for label in placement.node_labels(given.get("node_selector"))}
    return keys | read_mapping(given.get("conf", {}), "conf").keys()


def _options(argument: object, backend: Backend, context: SubmitContext) -> SchedulerOptions:
    if isinstance(argument, SchedulerOptions):
        return argument
    flags = context.scheduler_options
    return backend.options(**{name: flags[name] for name in backend.options.flags if name in flags})


def _executors(asked: int | None, written: int | None, sizing: Sizing) -> tuple[int, list[Finding]]:
    if sizing.max_executors == 0:
        why = "the driver does all the work itself"
        return 0, [
            ineffective("reserving executors", why, "remove min_executors, or the gang's minMember.")
        ] if asked or written else []
    executors = agreed(
        "the gang's executors", {"min_executors": asked, "the hand-written minMember": written}
    )
    if executors is None:
        return min(max(sizing.executors, 1), sizing.max_executors or sizing.executors or 1), []
    most = sizing.max_executors if sizing.dynamic else sizing.executors
    if most is not None and executors > most:
        code, what = (
            ("InvalidGang", "the executors' minMember") if asked is None else ("InvalidJob", "min_executors")
        )
        message = (
            f"{what} is {executors}, but Spark asks for at most {most}, so the gang could never be complete."
        )
        raise Failure(error(code, message, f"lower it to {most}, or ask Spark for more executors."))
    if asked is None and executors < sizing.executors:
        message = (
            f"the hand-written gang reserves {executors} of the job's {count(sizing.executors, 'executor')}."
        )
        return executors, [
            warning(
                "PartialGang", message, f"raise minMember, or set min_executors={executors} if that is meant."
            )
        ]
    return executors, []
