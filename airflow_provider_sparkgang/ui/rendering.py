"""Turns a page into HTML that needs nothing from any host."""

import base64
import hashlib
from datetime import UTC, datetime
from functools import partial
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

import jinja2
from airflow.configuration import conf
from markupsafe import Markup

from airflow_provider_sparkgang.common.formatting import count, duration
from airflow_provider_sparkgang.common.resources import describe
from airflow_provider_sparkgang.job import slowness
from airflow_provider_sparkgang.job.advice import gibibytes
from airflow_provider_sparkgang.job.reporting import core_time
from airflow_provider_sparkgang.ui import charts

_FILES = files(__package__) / "templates"
_STYLE_SHEETS = sorted(each.name for each in _FILES.iterdir() if each.name.endswith(".css"))
#: The year 6325. A later time is a mistake, and may be more than Python or a browser can show.
_LAST_MOMENT = 2**37


def _joined(*names: str) -> str:
    return "\n".join((_FILES / name).read_text("utf-8") for name in names)


# A page's own rules come after the common ones, and so overrule them.
_STYLE = _joined("page.css", *(name for name in _STYLE_SHEETS if name != "page.css"))
_SCRIPT = _joined("frame.js", "times.js", "morph.js", "refresh.js")


def _time_element(at: float, *, is_short: bool = False) -> Markup:
    """Returns a moment that the browser shows in the time zone that the user has chosen in Airflow."""
    moment = datetime.fromtimestamp(min(max(at, 0), _LAST_MOMENT), UTC)
    text = moment.strftime("%Y-%m-%d %H:%M UTC" if is_short else "%Y-%m-%d %H:%M:%S UTC")
    element = Markup('<time datetime="{}"{}>{}</time>')
    return element.format(moment.isoformat(timespec="seconds"), " data-short" if is_short else "", text)


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


#: Even if some text escaped its escaping, the browser would run and load nothing of it.
HEADERS = {
    "Content-Security-Policy": f"default-src 'none'; style-src {_hash(_STYLE)}; script-src {_hash(_SCRIPT)}; "
    "connect-src 'self'; frame-ancestors 'self'; base-uri 'none'; form-action 'none'",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "duration": duration,
    "counted": count,
    "gibibytes": gibibytes,
    "core_time": core_time,
    "bytes": slowness.size,
    "short_duration": slowness.seconds,
    "size": describe,
    "clock_time": partial(_time_element, is_short=True),
    "date": _time_element,
    "percent": charts.percent,
    "sentence": lambda text: text[:1].upper() + text[1:],
}
_templates.globals |= {"style": Markup(_STYLE), "script": Markup(_SCRIPT)}


def page(name: str, **values: Any) -> str:
    base = urlsplit(conf.get("api", "base_url", fallback="")).path.rstrip("/")
    return _templates.get_template(f"{name}.html").render(values, base=base)


def message(text: str, *, needs_login: bool = False) -> str:
    return page("message", text=text, needs_login=needs_login)
