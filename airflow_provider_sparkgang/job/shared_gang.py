"""Splits a task's job into the gang that it can share, and the work that it sends there. Pure."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from airflow_provider_sparkgang.common.resources import MIB
from airflow_provider_sparkgang.in_driver import delivery
from airflow_provider_sparkgang.job import bundle
from airflow_provider_sparkgang.job.identity import GangIdentity, digest
from airflow_provider_sparkgang.job.secret_places import ARGUMENT_SECRET
from airflow_provider_sparkgang.job.spec import JobSpec
from airflow_provider_sparkgang.job.state import DagRun
from airflow_provider_sparkgang.job.work import Request
from airflow_provider_sparkgang.spark.job import Job
from airflow_provider_sparkgang.spark.objects import expansion, shipping
from airflow_provider_sparkgang.spark.objects.credentials import KEYTAB
from airflow_provider_sparkgang.spark.objects.names import task_stem
from airflow_provider_sparkgang.spark.redaction import is_too_short_for_a_secret
from airflow_provider_sparkgang.spark.settings import sql_conf
from airflow_provider_sparkgang.spark.settings.sizing import memory_terms, size_job

#: In the gang's conf: a digest of each of ``_PARTS``. They may hold secrets, so it is on no pod, and only
#: beside those same settings. Spark's UI hides a key of this name.
SETTINGS_DIGEST = "spark.sparkgang.secretSettingsDigest"
#: All of a gang's settings but the values of ``secret_env``, as the log names them.
_PARTS = (
    "its size or queue",
    "conf",
    "its files",
    "requirements",
    "its pod templates",
    "the names in secret_env",
    "its timeouts or other settings",
)

_PROGRAM = "sparkgang_shared_gang.py"
_OVERHEAD = "spark.driver.memoryOverhead"
#: The tasks' processes live in the driver's overhead. Spark's default leaves room for only one of them.
_LEAST_OVERHEAD_MIB = 1024
#: What the JVM takes beside its heap, together with the gang's own program.
_JVM_MIB = 512
_DEFAULTS = {
    "spark.scheduler.mode": "FAIR",
    # A Spark task that ignores its cancellation would keep a cleared task's next try waiting for ever.
    "spark.task.reaper.enabled": "true",
    "spark.task.reaper.killTimeout": "90s",
}
#: These name one task, and a gang has many.
_OF_ONE_TASK = ("spark.app.name", "spark.openlineage.parent", "spark.openlineage.rootParent")
#: A ConfigMap's limit, less room for the driver's mark and outcome.
_REQUEST_BYTES = MIB - 4096


@dataclass(frozen=True)
class Sharing:
    #: The task's own.
    spec: JobSpec
    #: An ordinary job, whose application runs the work of all its tasks.
    gang: JobSpec
    request: Request

    @property
    def identity(self) -> GangIdentity:
        identity = self.gang.context.identity
        assert isinstance(identity, GangIdentity)
        return identity

    @property
    def owner(self) -> DagRun:
        return self.spec.context.identity.sharing(self.identity.task_key)

    def differences(self, theirs: Mapping[str, str]) -> list[str]:
        """Names what differs, by another gang's conf. The values of ``secret_env`` are not in that."""
        ours = self.gang.job.conf
        digests = zip(ours[SETTINGS_DIGEST].split("."), theirs[SETTINGS_DIGEST].split("."), strict=False)
        parts = [part for part, (own, other) in zip(_PARTS, digests, strict=False) if own != other]
        # Their conf also has all that a submission adds, so only our own keys can be named.
        comparable = ours.keys() - {SETTINGS_DIGEST, *shipping.FILE_LISTS}
        keys = sorted(key for key in comparable if theirs.get(key) != ours[key])
        if "conf" not in parts or not keys:
            return parts
        parts.remove("conf")
        names = ["a secret in its arguments" if key.startswith(ARGUMENT_SECRET) else key for key in keys]
        return [*parts, *dict.fromkeys(names)]

    def numbered(self, ordinal: int) -> "Sharing":
        """Gangs of one size that live at the same time need a place each at the quota gate."""
        context = replace(self.gang.context, identity=replace(self.identity, ordinal=ordinal))
        return replace(self, gang=replace(self.gang, context=context))


def split(spec: JobSpec) -> Sharing | str:
    """Returns why not, if the job cannot share a gang."""
    if why_not := _why_not(spec):
        return why_not
    request = _request(spec)
    if len(request.document("").encode()) + len(request.script or b"") > _REQUEST_BYTES:
        return "its script and arguments do not fit one ConfigMap"
    return Sharing(spec, _gang(spec, request), request)


def _why_not(spec: JobSpec) -> str | None:
    job = spec.job
    if job.language != "python":
        return "only PySpark scripts, functions and SQL can share one"
    if job.before(3, 5):
        return "that takes Spark 3.5 or later"
    if spec.goal != "succeeded":
        return "it has wait_for_completion=False"
    if spec.program:
        return "it goes through spark-submit"
    if any(expansion.escape(expansion.expand(each, {})) != each for each in job.arguments if "$(" in each):
        return "its arguments refer to variables of the driver's pod"
    return None


def _request(spec: JobSpec) -> Request:
    job = spec.job
    application, script = job.application, job.script
    if script is None and shipping.is_local(application):
        file = shipping.local_files(job.with_conf({}, without=shipping.FILE_LISTS))[0]
        application, script = file.path.name, file.read()
    # A setting with a secret stays in the gang's conf, where a triggerer finds what to mask.
    session = {
        key: value
        for key, value in job.conf.items()
        if sql_conf.is_of_the_session(key) and not _secrets_in(spec, [value])
    }
    return Request(
        application=application,
        script=script,
        arguments=tuple(expansion.expand(each, {}) for each in job.arguments),
        conf=session,
        description=job.name,
        result_bytes=delivery.MAX_BYTES if job.collects_result else 0,
    )


def _gang(spec: JobSpec, request: Request) -> JobSpec:
    job = _gang_job(spec, request)
    sizing, task = size_job(job), spec.context.identity
    shape = digest(sizing, spec.executors, spec.scheduler.name, spec.settings)
    settings = ".".join(digest(part) for part in _parts(spec, job, shape))
    identity = GangIdentity(task.installation, task.dag_id, shape, task.run_id, instance=task.try_id)
    return replace(
        spec,
        context=replace(spec.context, identity=identity, name_prefix=job.name_prefix),
        job=job.with_conf({SETTINGS_DIGEST: settings}),
        sizing=sizing,
        warnings=(),
        digest=shape,
    )


def _gang_job(spec: JobSpec, request: Request) -> Job:
    job, dag_id = spec.job, spec.context.identity.dag_id
    of_the_task = [key for key in job.conf if key in request.conf or key.startswith(_OF_ONE_TASK)]
    job = job.with_conf({key: job.conf.get(key, value) for key, value in _DEFAULTS.items()}, of_the_task)
    job = job.with_conf(_argument_secrets(spec, request))
    job = job.with_conf({"spark.app.name": f"{dag_id} (shared gang)"})
    if not any(key.startswith(_OVERHEAD) for key in job.conf):
        overhead = max(memory_terms(job, "driver")["overhead"], _LEAST_OVERHEAD_MIB)
        job = job.with_conf({_OVERHEAD: f"{overhead}m"})
    room = max(memory_terms(job, "driver")["overhead"] - _JVM_MIB, 0) * MIB
    return replace(
        job,
        application=_PROGRAM,
        script=bundle.script("gang_main", {"idle_seconds": spec.gang_idle_timeout, "memory_bytes": room}),
        arguments=(),
        name_prefix=task_stem(dag_id, "shared"),
        collects_result=False,
    )


def _argument_secrets(spec: JobSpec, request: Request) -> dict[str, str]:
    """All tasks print to one log. So a secret argument is a gang setting, which each of them masks."""
    conf = {}
    found = _secrets_in(spec, [*spec.job.arguments, *request.arguments])
    # The gang has its secret_env anyway.
    for number, secret in enumerate(each for each in found if each not in spec.job.secret_env.values()):
        # The key's last word tells whoever reads the gang's conf whether a result may hold the value.
        kind = "secret" if secret in spec.redactor.certain else "guessed"
        conf[f"{ARGUMENT_SECRET}argument{number}.{kind}"] = secret
    return conf


def _secrets_in(spec: JobSpec, texts: list[str]) -> list[str]:
    """A short value that is only guessed, as in ``--max-tokens 1024``, is not worth a gang of its own."""
    redactor = spec.redactor
    secrets = (
        each for each in redactor.values if each in redactor.certain or not is_too_short_for_a_secret(each)
    )
    return sorted(secret for secret in secrets if any(secret in text for text in texts))


def _parts(spec: JobSpec, job: Job, shape: str) -> list[object]:
    """Returns the values of ``_PARTS``. A file counts by content, since workers may differ in paths."""

    def content(file: shipping.LocalFile) -> str:
        return f"{file.path.name}:{hashlib.sha256(file.read()).hexdigest()}"

    program, files = shipping.relocate(job, content)
    keytab = job.conf.get(KEYTAB)
    if keytab and shipping.is_local(keytab):
        files[KEYTAB] = content(shipping.LocalFile(Path(keytab.removeprefix("file://"))))
    conf = {key: value for key, value in job.conf.items() if key not in files}
    named = ("conf", "requirements", "templates", "secret_env")
    rest = {
        key: value for key, value in vars(job).items() if key not in (*named, "script", "base", "warnings")
    }
    of_its_start = [spec.min_executors, spec.early_executors, spec.startup_timeout, sorted(spec.skip_checks)]
    others = [rest, program, *of_its_start]
    return [shape, conf, files, job.requirements, job.templates, sorted(job.secret_env), others]
