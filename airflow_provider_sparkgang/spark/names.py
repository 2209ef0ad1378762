"""The names of one attempt's objects. They follow from a token, so a repeated create finds its own."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass

from airflow_provider_sparkgang.spark.job import Job

#: What a Service's 63 characters leave beside 16 digits and ``-driver-svc``.
_STEM_LENGTH = 35


def name_label(name: str) -> str:
    """The value that Spark gives the label ``spark-app-name``."""
    return re.sub(r"[^a-z0-9]+", "-", name.strip().lower())[:63].strip("-")


@dataclass(frozen=True)
class Names:
    application_id: str
    prefix: str
    driver: str
    service: str
    config_map: str

    @classmethod
    def of(cls, job: Job, token: str) -> Names:
        """``token`` is 32 hexadecimal digits."""
        if not re.fullmatch(r"[0-9a-f]{32}", token):
            raise ValueError("a token is 32 lower-case hexadecimal digits")
        stem = name_label(job.name_prefix or job.name) or "spark"
        # A Service's name starts with a letter.
        stem = (stem if stem[0].isalpha() else f"x{stem}")[:_STEM_LENGTH].rstrip("-")
        digits = hashlib.sha256(token.encode()).hexdigest()[:16]
        prefix = f"{stem}-{digits}"
        return cls(
            application_id=f"spark-{token}",
            prefix=prefix,
            driver=f"{prefix}-driver",
            service=f"{prefix}-driver-svc",
            config_map=f"spark-drv-{digits}-conf-map",
        )
