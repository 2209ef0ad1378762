"""Tells a triggerer where in a job's settings its secrets are, without telling it a secret.

A worker's templates fetch secrets that no name gives away. So the driver's annotations list their places: a
key of the conf, ``env.NAME`` or an argument's index from the end, and then a start and an end in that text.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress

from airflow_provider_sparkgang.common import labels, pods
from airflow_provider_sparkgang.common.resources import Manifest
from airflow_provider_sparkgang.job import codec, upgrade
from airflow_provider_sparkgang.spark.job import Job
from airflow_provider_sparkgang.spark.objects import expansion
from airflow_provider_sparkgang.spark.redaction import MASK, Redactor, describe_setting, hidden_spans

#: With a number, the conf's key for a secret among a function's arguments.
ARGUMENT_SECRET = "spark.sparkgang.secret."

Place = str | int


def find_unnamed(job: Job, mask: Callable[[str], str], guessed: Collection[str]) -> dict[str, str]:
    """Returns the secrets in a job that ``mask`` knows by their values, each with its setting."""
    settings = [(describe_setting(key), value) for key, value in job.conf.items()]
    settings += [(f"argument {number}", value) for number, value in enumerate(job.arguments, 1)]
    for pod in job.templates.values():
        for container in pod.get("spec", {}).get("containers", ()):
            for variable in container.get("env") or ():
                settings.append((f"the variable {variable.get('name')}", str(variable.get("value", ""))))
    found: dict[str, str] = {}
    for setting, value in settings:
        for start, end in hidden_spans(value, mask(value)):
            secret = value[start:end]
            if secret not in guessed and secret != MASK:
                found.setdefault(secret, setting)
    return found


def annotations(
    job: Job, driver: Manifest, redact: Callable[[str], str], unnamed: Mapping[str, str]
) -> dict[str, str]:
    """``unnamed`` is the job's ``unnamed_secrets``."""
    texts = _texts(job.conf, list(job.arguments), driver)
    masked = [
        (place, *span)
        for place, text in texts.items()
        # Their keys give these away, and there may be thousands.
        if not str(place).startswith(ARGUMENT_SECRET)
        for span in hidden_spans(text, redact(text))
    ]
    certain = list(_places_of(unnamed, texts))
    return {labels.MASKED: codec.dumps(masked), labels.CERTAIN_SECRETS: codec.dumps(certain)}


def redactor_of(driver: Manifest, conf: Mapping[str, str], secret_env: Mapping[str, str]) -> Redactor:
    """Returns the redactor for a job in the cluster."""
    arguments = pods.spark_container(driver).get("args") or []
    texts = _texts(conf, arguments, driver)
    masked: dict[str, str] = {}
    for place, start, end in codec.annotation(driver, labels.MASKED, list[tuple[Place, int, int]]) or ():
        with suppress(KeyError):
            masked[f"secret.{len(masked)}"] = texts[place][start:end]
    certain: dict[str, str] = {}
    for secret, setting in _certain(driver, conf, texts):
        certain |= {secret: setting, expansion.expand(secret, {}): setting}
    return Redactor.leniently(
        {**conf, **masked}, arguments, templates=[driver["spec"]], secrets=secret_env, certain=certain
    )


def _texts(conf: Mapping[str, str], arguments: list[str], driver: Manifest) -> dict[Place, str]:
    """A pod's arguments end with the job's, so they are counted from the end."""
    named = {**conf, **labels.variables(driver)}
    return dict([*named.items(), *enumerate(arguments, -len(arguments))])


def _places_of(
    secrets: Mapping[str, str], texts: Mapping[Place, str]
) -> Iterator[tuple[Place, int, int, str]]:
    """Yields one place for each secret."""
    whole = {text: place for place, text in texts.items()}
    for secret, setting in secrets.items():
        if secret in whole:
            yield whole[secret], 0, len(secret), setting
            continue
        forms = (expansion.escape(secret), secret)
        found = (
            (place, text.find(form), form) for form in forms for place, text in texts.items() if form in text
        )
        for place, start, form in found:
            yield place, start, start + len(form), setting
            break


def _certain(
    driver: Manifest, conf: Mapping[str, str], texts: Mapping[Place, str]
) -> Iterator[tuple[str, str]]:
    """Yields the secrets that the worker has pointed out, each with its setting."""
    places = codec.annotation(driver, labels.CERTAIN_SECRETS, list[tuple[Place, int, int, str]])
    if places is None:
        places = upgrade.certain_secrets(driver, conf, texts)
    for place, start, end, setting in places:
        with suppress(KeyError):
            yield texts[place][start:end], setting
