"""Server-side dry runs. Admission is the cluster's to decide, so we ask it and do not imitate it."""

import asyncio
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from airflow_provider_sparkgang.common import labels, pods
from airflow_provider_sparkgang.common.findings import Finding
from airflow_provider_sparkgang.common.resources import Manifest, describe, pod_resources
from airflow_provider_sparkgang.job import codec, upgrade
from airflow_provider_sparkgang.kube.api import Api
from airflow_provider_sparkgang.kube.errors import DENIED, ApiError
from airflow_provider_sparkgang.schedulers.gang import Placeholders
from airflow_provider_sparkgang.spark.redaction import MASK


@dataclass
class DryRunResult:
    """Each mapping is keyed by what the object is: ``driver``, ``executor placeholder``."""

    admitted: dict[str, Manifest] = field(default_factory=dict)
    #: Quota comes last in admission, so these have passed everything else.
    busy: dict[str, str] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    #: Those of the findings that are about the object, and not about our permissions or a webhook's health.
    rejections: list[Finding] = field(default_factory=list)


async def try_placeholders(api: Api, placeholders: Sequence[Placeholders]) -> DryRunResult:
    remedies = {each.label: each.remedies for each in placeholders}
    return await try_all(api, {each.label: each.pod for each in placeholders}, remedies=remedies)


async def try_executor(api: Api, driver: Manifest) -> DryRunResult:
    """Tries the executor pod that a driver of ours carries for this."""
    executor = codec.annotation(driver, labels.EXECUTOR, Manifest)
    if not executor:
        return DryRunResult()
    result = await try_all(api, {"executor": executor})
    # A policy may object to a value that was masked, and pass the real pod.
    if MASK in pods.annotations(driver)[labels.EXECUTOR] or upgrade.omits_executor_secrets(driver):
        result.rejections = [each for each in result.rejections if not re.search(DENIED, each.message)]
    return result


def rejection(driver: Manifest, findings: Iterable[Finding]) -> Finding | None:
    """Returns the first of these refusals that says something about the job of this driver."""
    ignored = codec.annotation(driver, labels.SKIPPED_CHECKS, list[str]) or ()
    return next((finding for finding in findings if finding.code not in ignored), None)


async def try_all(
    api: Api,
    objects: Mapping[str, Manifest],
    *,
    premature: Mapping[str, str] | None = None,
    remedies: Mapping[str, Sequence[tuple[str, str]]] | None = None,
) -> DryRunResult:
    answers = DryRunResult()
    results = await asyncio.gather(*(_try(api, obj, premature or {}) for obj in objects.values()))
    for (label, obj), result in zip(objects.items(), results, strict=True):
        if not isinstance(result, ApiError):
            answers.admitted[label] = result
        elif result.is_busy_quota:
            answers.busy[label] = result.message
        elif result.reason != "AlreadyExists":
            finding = _explain(result, label, obj, (remedies or {}).get(label, ()))
            answers.findings.append(finding)
            if result.is_admission:
                answers.rejections.append(finding)
    return answers


async def _try(api: Api, obj: Manifest, premature: Mapping[str, str]) -> Manifest | ApiError:
    try:
        return await api.create(obj, dry_run=True)
    except ApiError as refusal:
        causes = [annotation for text, annotation in premature.items() if text in refusal.message]
        if not causes:
            return refusal
    annotations = {key: value for key, value in pods.annotations(obj).items() if key not in causes}
    result = await _try(api, obj | {"metadata": obj["metadata"] | {"annotations": annotations}}, {})
    if isinstance(result, ApiError):
        return result
    # It was not admission that took these away.
    withheld = {key: value for key, value in pods.annotations(obj).items() if key in causes}
    return result | {"metadata": result["metadata"] | {"annotations": withheld | pods.annotations(result)}}


def _explain(refusal: ApiError, label: str, obj: Manifest, remedies: Sequence[tuple[str, str]]) -> Finding:
    size = f" ({describe(pod_resources(obj['spec']), exact=True)})" if obj["kind"] == "Pod" else ""
    finding = refusal.finding(f"the {label}{size}")
    if finding.code != "PodRejected":
        return finding
    for pattern, remedy in remedies:
        if re.search(pattern, refusal.message):
            return replace(finding, remedy=remedy)
    return finding
