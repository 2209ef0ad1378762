"""A proxy on loopback, in front of the sandbox's API server, that goes wrong where it is told to.

with FaultProxy(space) as proxy:  # give the product proxy.kubeconfig
    proxy.inject(Lose(), verb="create", resource="pods")
"""

import asyncio
import json
import ssl
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
from aiohttp import web
from yarl import URL

from airflow_provider_sparkgang.sandbox.credentials import write_kubeconfig


@dataclass
class Request:
    #: As in RBAC, and also `log` and `dry-run`.
    verb: str
    resource: str
    name: str
    query: dict
    token: str
    body: bytes = field(default=b"", repr=False)
    at: float = field(default_factory=time.monotonic)
    fault: object = None
    status: int | None = None


@dataclass(frozen=True)
class Answer:
    """The proxy answers, and the server never hears of the request."""

    status: int
    retry_after: int | None = None
    message: str = "the proxy says no"


@dataclass(frozen=True)
class Drop:
    """The connection breaks before the server has the request."""


@dataclass(frozen=True)
class Lose:
    """The server does its part. Then the connection breaks, or a gateway answers with `status`."""

    status: int | None = None


@dataclass(frozen=True)
class Late:
    """The connection breaks at once, and the request still reaches the server after a while."""

    seconds: float


@dataclass(frozen=True)
class Cut:
    """The answer ends after so many bytes: with a broken connection, or as if it were complete."""

    after: int = 0
    cleanly: bool = False


@dataclass(frozen=True)
class Stall:
    """Nothing follows so many bytes of the answer, and the connection stays open."""

    after: int = 0


@dataclass(frozen=True)
class Expire:
    """410 Gone, in the form that a watch or a list gets it."""


@dataclass(frozen=True)
class Hold:
    """The request, or with `answer` only its answer, waits until `release` is set."""

    answer: bool = False
    reached: threading.Event = field(default_factory=threading.Event)
    release: threading.Event = field(default_factory=threading.Event)


@dataclass
class _Rule:
    fault: object
    times: float
    when: object
    wanted: dict

    def takes(self, request):
        if self.times <= 0 or any(getattr(request, key) != value for key, value in self.wanted.items()):
            return False
        return self.when is None or self.when(request)


class FaultProxy:
    """`schedule` takes a request that no injected fault is for, and returns a fault or None."""

    def __init__(self, space, schedule=lambda request: None, *, page_size=None):
        self._sandbox, self._namespace = space.sandbox, space.namespace
        self.schedule, self.page_size = schedule, page_size
        self.token = json.loads(Path(space.kubeconfig).read_text())["users"][0]["user"]["token"]
        #: If not None, only these tokens are accepted, and each stands for the space's own.
        self.valid_tokens = None
        #: Changes each chunk of a log.
        self.rewrite_log = lambda chunk: chunk
        self.requests = []
        self._rules, self._streams, self._stragglers = [], {}, set()

    def inject(self, fault, *, times=1, when=None, **wanted):
        """For the next requests whose fields are as in `wanted`, and for which `when` is true."""
        self._rules.append(_Rule(fault, times, when, wanted))
        return fault

    def heal(self):
        self._rules = []

    def seen(self, **wanted):
        return [each for each in list(self.requests) if _Rule(None, 1, None, wanted).takes(each)]

    def cut_streams(self):
        """Breaks every watch and log that is open now."""
        self._loop.call_soon_threadsafe(lambda: [transport.abort() for transport in list(self._streams)])

    def stall_streams(self):
        """Every watch and log that is open now falls silent."""
        for stalled in list(self._streams.values()):
            stalled.set()

    def go_down(self, seconds):
        """Breaks every connection, and refuses new ones for so long."""
        asyncio.run_coroutine_threadsafe(self._go_down(seconds), self._loop).result()

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        port = asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        self.server, folder = f"https://127.0.0.1:{port}", self._sandbox.directory
        self.ca_file = folder / "ca.crt"
        path = folder / "accounts" / f"{self._namespace}.{port}.kubeconfig"
        write_kubeconfig(
            path, server=self.server, ca_file=self.ca_file, token=self.token, namespace=self._namespace
        )
        self.kubeconfig = str(path)
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        folder = self._sandbox.directory
        trust = ssl.create_default_context(cafile=folder / "ca.crt")
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=trust, limit=0), timeout=aiohttp.ClientTimeout(total=None)
        )
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(folder / "serving.crt", folder / "serving.key")
        server = web.Server(self._handle, access_log=None, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        return await self._listen(0)

    async def _listen(self, port):
        self._site = web.TCPSite(self._runner, "127.0.0.1", port, ssl_context=self._tls)
        await self._site.start()
        return self._runner.addresses[0][1]

    async def _go_down(self, seconds):
        port = self._runner.addresses[0][1]
        await self._site.stop()
        for connection in self._runner.server.connections:
            if connection.transport:
                connection.transport.abort()
        await asyncio.sleep(seconds)
        await self._listen(port)

    async def _stop(self):
        await asyncio.gather(*self._stragglers, return_exceptions=True)
        await self._runner.cleanup()
        await self._session.close()

    def _choose(self, request):
        if self.valid_tokens is not None and request.token not in self.valid_tokens:
            return Answer(401, message="Unauthorized")
        for rule in self._rules:
            if rule.takes(request):
                rule.times -= 1
                return rule.fault
        return self.schedule(request)

    async def _handle(self, incoming):
        request = _describe(incoming)
        request.body = await incoming.read()
        fault = request.fault = self._choose(request)
        self.requests.append(request)
        if isinstance(fault, Answer):
            return _status(fault.status, fault.message, fault.retry_after)
        if isinstance(fault, Expire):
            gone = _status(410, "too old resource version")
            event = {"type": "ERROR", "object": json.loads(gone.text)}
            return web.Response(text=json.dumps(event) + "\n") if request.verb == "watch" else gone
        if not isinstance(fault, Drop):
            with suppress(aiohttp.ClientError, ConnectionError):  # the client is to see the same break
                return await self._pass_on(incoming, request)
        return _break(incoming)

    async def _pass_on(self, incoming, request):
        fault = request.fault
        if isinstance(fault, Late):
            self._stragglers.add(asyncio.create_task(self._deliver(incoming, request, fault.seconds)))
            return _break(incoming)
        if isinstance(fault, Lose):
            await self._deliver(incoming, request, 0)
            return _status(fault.status, "the gateway gave up") if fault.status else _break(incoming)
        if isinstance(fault, Hold) and not fault.answer:
            await _held(fault)
        async with self._forward(incoming, request) as upstream:
            request.status = upstream.status
            if isinstance(fault, Hold):
                await _held(fault)
            return await self._relay(incoming, request, upstream)

    async def _deliver(self, incoming, request, delay):
        await asyncio.sleep(delay)
        async with self._forward(incoming, request) as upstream:
            request.status = upstream.status

    def _forward(self, incoming, request):
        url = URL(self._sandbox.server + incoming.raw_path, encoded=True)
        if self.page_size and "limit" in request.query:
            url = url.update_query(limit=self.page_size)
        names = ("Accept", "Authorization", "Content-Type", "User-Agent")
        headers = {name: incoming.headers[name] for name in names if name in incoming.headers}
        if self.valid_tokens is not None:
            headers["Authorization"] = f"Bearer {self.token}"
        return self._session.request(incoming.method, url, data=request.body or None, headers=headers)

    async def _relay(self, incoming, request, upstream):
        fault, transport, stalled = request.fault, incoming.transport, threading.Event()
        room = fault.after if isinstance(fault, Cut | Stall) else 2**62
        headers = {name: upstream.headers.get(name) for name in ("Content-Type", "Retry-After")}
        response = web.StreamResponse(status=upstream.status, headers={k: v for k, v in headers.items() if v})
        if request.verb in ("watch", "log"):
            self._streams[transport] = stalled
        try:
            await response.prepare(incoming)
            while room and (chunk := await upstream.content.readany()) and not stalled.is_set():
                chunk = (self.rewrite_log(chunk) if request.verb == "log" else chunk)[:room]
                await response.write(chunk)
                room -= len(chunk)
            if stalled.is_set() or (isinstance(fault, Stall) and not room):
                await asyncio.Future()
            if not room and not fault.cleanly:
                await asyncio.sleep(0.02)  # what was written is to arrive first
                transport.abort()
            return response
        finally:
            self._streams.pop(transport, None)


async def _held(hold):
    hold.reached.set()
    while not hold.release.is_set():  # noqa: ASYNC110 (the event is a thread's)
        await asyncio.sleep(0.02)


def _break(incoming):
    if incoming.transport:
        incoming.transport.abort()
    return web.Response()


def _status(code, message, retry_after=None):
    status = {"kind": "Status", "status": "Failure", "code": code, "message": message}
    headers = {"Retry-After": str(retry_after)} if retry_after else {}
    return web.json_response(status, status=code, headers=headers)


def _describe(incoming):
    parts, query = incoming.path.strip("/").split("/"), dict(incoming.query)
    parts = parts[2 if parts[0] == "api" else 3 :]
    resource, name, below, *_ = [
        *(parts[2:] if len(parts) > 2 and parts[0] == "namespaces" else parts),
        *[""] * 3,
    ]
    verb = {
        "GET": below or ("get" if name else "watch" if "watch" in query else "list"),
        "POST": "dry-run" if "dryRun" in query else "create",
        "DELETE": "delete" if name else "deletecollection",
    }.get(incoming.method, incoming.method.lower())
    return Request(verb, resource, name, query, incoming.headers.get("Authorization", "").partition(" ")[2])
