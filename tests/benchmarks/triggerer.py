"""One process that runs our triggers on one event loop, as Airflow's triggerer does, and measures itself.

It reads a trigger's arguments, or "report", from each line of its input, and answers in lines of JSON.
"""

import asyncio
import json
import sys
import time
from importlib import import_module
from pathlib import Path

import psutil
import structlog
from airflow.sdk.log import configure_logging

from airflow_provider_sparkgang import SparkGangTrigger

_TICK = 0.01


def tell(**message):
    print(json.dumps(message), file=sys.__stdout__, flush=True)


class Gauge:
    def __init__(self):
        self._process = psutil.Process()
        self._baseline = self._process.memory_info().rss
        self._cpu = time.process_time()
        self._memory = self._block = self._block_cpu = 0

    async def run(self):
        while True:
            wall, cpu = time.perf_counter(), time.process_time()
            await asyncio.sleep(_TICK)
            self._block = max(self._block, time.perf_counter() - wall - _TICK)
            self._block_cpu = max(self._block_cpu, time.process_time() - cpu)
            self._memory = max(self._memory, self._process.memory_info().rss - self._baseline)

    def report(self):
        """On the time since the last one."""
        cpu, self._cpu = time.process_time() - self._cpu, time.process_time()
        tell(cpu=cpu, memory=self._memory, block=self._block, block_cpu=self._block_cpu)
        self._memory = self._block = self._block_cpu = 0


async def run(arguments):
    name = arguments["ticket"]["subject"]["driver"]
    structlog.contextvars.bind_contextvars(trigger_id=name)
    try:
        async for event in SparkGangTrigger(**arguments).run():
            finding = event.payload["finding"]
            tell(driver=name, at=time.time(), outcome=finding["code"] if finding else event.payload["kind"])
    except Exception as problem:
        tell(driver=name, at=time.time(), outcome=repr(problem))


async def main():
    gauge, reader = Gauge(), asyncio.StreamReader()
    tasks = [asyncio.create_task(gauge.run())]
    await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), sys.stdin
    )
    # These count for memory and for blocking. As a fixed cost of CPU, they would flatter the larger run.
    for module in ("airflow_provider_sparkgang.triggers.vigil", "kubernetes.config"):
        await asyncio.to_thread(import_module, module)
    async for line in reader:
        if (message := json.loads(line)) == "report":
            gauge.report()
        else:
            tasks.append(asyncio.create_task(run(message)))
            await asyncio.sleep(0)


if __name__ == "__main__":
    with Path(sys.argv[1]).open("wb") as log:
        configure_logging(json_output=True, output=log)
        asyncio.run(main())
