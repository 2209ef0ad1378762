"""The gang's program under a real spark-submit and a real API server. The tests share one JVM, in order."""

import functools
import http.server
import json
import threading
import zipfile
from uuid import uuid4

import pytest

from airflow_provider_sparkgang.in_driver import work
from airflow_provider_sparkgang.job import codec
from airflow_provider_sparkgang.job.usage import Stages
from airflow_provider_sparkgang.spark.settings.sql_conf import is_of_the_session
from tests.support.gang_driver import LocalDriver, is_running
from tests.support.polling import eventually

pytestmark = [pytest.mark.real_spark, pytest.mark.xdist_group("gang_driver")]

SESSION = """
import json, os, pathlib, sys, threading, time
from pyspark.sql import SparkSession
spark = SparkSession.builder.getOrCreate()
sc = spark.sparkContext
def wait_for(path):
    while not os.path.exists(path):
        time.sleep(0.02)
"""

#: Its Spark task runs until a file appears.
BYSTANDER = f"""{SESSION}
spark.range(1).createTempView("private")
spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
sc.setJobGroup("mine", "")
folder = sys.argv[1]
def task(_):
    pathlib.Path(folder, "began").touch()
    wait_for(folder + "/go")
    return 7
print(sc.parallelize([0], 1).map(task).collect(), spark.table("private").columns)
"""


@pytest.fixture(scope="module", params=["3", "4"])
def gang(request, sparkgang_sandbox, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gang")
    with zipfile.ZipFile(folder / "library.zip", "w") as archive:
        archive.writestr("library.py", "WORD = 'shipped'")
    (folder / "work").mkdir()
    (folder / "work/table.txt").write_text("as Spark left it")
    namespace = sparkgang_sandbox.create_namespace(f"gang-{uuid4().hex[:8]}")
    options = [f"--py-files={folder / 'library.zip'}"]
    with LocalDriver(sparkgang_sandbox, namespace, folder, request.param, options=options) as driver:
        eventually(lambda: work.SERVING in driver.annotations() or driver.jvm.poll() is not None)
        assert driver.annotations().get(work.SERVING) == "8", driver.log()
        yield driver


@pytest.fixture
def bystander(gang, tmp_path):
    name = gang.send(BYSTANDER, arguments=[str(tmp_path)])
    eventually(lambda: (tmp_path / "began").exists() or gang.state(name) == work.ENDED)
    yield
    (tmp_path / "go").touch()
    assert gang.succeeded(name) == ["[7] ['id']"]


def test_a_script_runs_as_under_spark_submit(gang):
    script = """
import os, pickle, sys
import library
from pyspark import SparkConf, SparkContext
from pyspark.sql import SparkSession, functions

class Own: pass
assert isinstance(pickle.loads(pickle.dumps(Own())), Own)
print(__name__, os.path.basename(__file__), sys.argv[1:], repr(sys.stdin.read()))
print(open("table.txt").read(), file=sys.stderr)
open("scratch", "w").close()

SparkContext.setSystemProperty("spark.sql.caseSensitive", "true")
sc = SparkContext(conf=SparkConf().setAppName("own").set("my.key", "1"))
assert sc._jvm.System.getProperty("spark.sql.caseSensitive") is None
assert SparkContext.getOrCreate() is sc
factor, seen = sc.broadcast(3), sc.accumulator(0)
def scaled(number):
    seen.add(1)
    return number * factor.value
print(sc.parallelize(range(4), 1).map(scaled).sum(), seen.value, sc.appName, sc.getConf().get("my.key"))

spark = SparkSession.builder.config("spark.executor.memory", "9g").getOrCreate()
word = functions.udf(lambda _: library.WORD, useArrow=False)
print(spark.range(1, numPartitions=1).select(word("id")).first()[0])
for session in (spark, spark.newSession(), SparkSession.builder.create()):
    print(session.conf.get("spark.sql.shuffle.partitions"), session.conf.get("spark.sql.caseSensitive"))
spark.range(1).createTempView("before")
spark.stop()
print(SparkSession.builder.getOrCreate().catalog.tableExists("before"))
open(os.environ["SPARKGANG_RESULT"], "w").write(os.environ["SPARKGANG_RESULT_BYTES"])
print("x" * 5000, end="")
"""
    name = gang.send(script, arguments=["--work", "a b", "é"], conf={"spark.sql.shuffle.partitions": "5"})
    assert gang.succeeded(name) == [
        "__main__ job.py ['--work', 'a b', 'é'] ''",
        "as Spark left it",
        "18 4 own 1",
        "sparkgang: the script's spark.executor.memory has no effect, since its shared gang already runs.",
        "shipped",
        *["5 true"] * 3,
        "False",
        "x" * 5000,
    ]
    outcome = gang.outcome(name)
    assert (gang.result(name), outcome["result_bytes"], outcome["was_stopped"]) == (b"1000", 4, False)
    assert outcome["task_seconds"] > 0
    stages = codec.loads(Stages, outcome["stages"])
    assert stages.first_task < outcome["ended"]
    assert [(each.tasks, each.longest_task > 0) for each in stages.slowest] == [(1, True)] * 2
    assert "sum at job.py:21" in [each.place for each in stages.slowest]
    assert outcome["peak_bytes"] > 2**24
    assert work.SCRIPT not in gang.config_map(name)["binaryData"]
    assert not (gang.folder / "work/scratch").exists()
    eventually(lambda: gang.state(name) == work.ENDED)
    gang.stop(name)
    eventually(lambda: gang.state(name) is None)


def test_a_task_neither_sees_nor_harms_another(gang, bystander):
    script = f"""{SESSION}
def look():
    java = sc._jvm.org.apache.spark.sql.SparkSession
    for session in (spark._jsparkSession, java.getActiveSession().get(), java.getDefaultSession().get()):
        assert not session.catalog().tableExists("private")
        assert session.conf().get("spark.sql.session.timeZone") != "Asia/Tokyo"
    print(*(sc.getLocalProperty(f"spark.{{key}}") for key in ("jobGroup.id", "job.tags", "scheduler.pool")))
thread = threading.Thread(target=look)
thread.start()
thread.join()
sc.cancelJobGroup("mine")
sc.cancelAllJobs()
sc._jsc.stop()
spark.stop()
sys.exit(3)
"""
    name = gang.send(script)
    assert gang.outcome(name)["exit_code"] == 3, gang.lines(name)
    assert gang.lines(name) == [f"{name} {name} {name}"]


def test_a_file_system_that_a_task_opened_with_its_credentials_reaches_no_other(gang):
    """Each way has a bucket of its own. The stand-in for S3 opens, and then refuses the path."""
    giver = f"""{SESSION}
SECRET, OWN = "fs.s3a.secret.key", {{"fs.s3a.secret.key": "hush"}}
sc._jsc.sc().hadoopConfiguration().set("fs.s3a.impl", "org.apache.hadoop.fs.RawLocalFileSystem")
TEXT = ["org.apache.hadoop.mapreduce.lib.input.TextInputFormat", *["org.apache.hadoop.io.Text"] * 2]
view = "CREATE TEMPORARY VIEW v USING text OPTIONS (path '%s', 'fs.s3a.secret.key' 'hush')"
ways = {{
    "conf": lambda s, path: (s.conf.set(SECRET, "hush"), s.read.text(path)),
    "set": lambda s, path: (s.sql("SET fs.s3a.secret.key=hush"), s.read.text(path)),
    "view": lambda s, path: s.sql(view % path),
    "table": lambda s, path: s.catalog.createTable("t", path, "text", **OWN),
    "option": lambda s, path: s.read.option(SECRET, "hush").text(path),
    "options": lambda s, path: s.read.load(path, "text", **OWN),
    "writer": lambda s, path: s.range(1).write.options(**OWN).json(path),
    "stream": lambda s, path: s.readStream.option(SECRET, "hush").text(path),
    "rdd": lambda s, path: sc.newAPIHadoopFile(path, *TEXT, conf=OWN).count(),
    "plain": lambda s, path: (s.sql("SELECT fs.id FROM range(1) fs"), s.read.text(path)),
    "builder": lambda s, path: SparkSession.builder.config(SECRET, "hush").getOrCreate().read.text(path),
}}
for name, way in ways.items():
    try:
        way(spark.newSession(), f"s3a://{{name}}/data")
    except Exception as problem:
        assert "Wrong FS" in str(problem), (name, problem)
        print(name)
"""
    # Its own settings name no class, so it gets only what is in the cache.
    taker = f"""{SESSION}
conf = sc._jsc.sc().hadoopConfiguration()
conf.unset("fs.s3a.impl")
for name in sys.argv[1:]:
    try:
        opened = sc._jvm.org.apache.hadoop.fs.Path(f"s3a://{{name}}/").getFileSystem(conf)
        print(name, opened.getConf().get("fs.s3a.secret.key"))
    except Exception:
        pass
"""
    ways = gang.succeeded(gang.send(giver))
    assert len(ways) == 11
    assert gang.succeeded(gang.send(taker, arguments=ways)) == ["plain None"]


WRITER = f"""{SESSION}
import subprocess
folder = sys.argv[1]
child = subprocess.Popen(["sleep", "600"])
pathlib.Path(folder, "child").write_text(str(child.pid))
sc.setJobGroup("mine", "")
sc.clearJobTags()
sc.setLocalProperty("spark.scheduler.pool", "own")
def write(_):
    pathlib.Path(folder, "worker.new").write_text(str(os.getpid()))
    os.rename(folder + "/worker.new", folder + "/worker")
    time.sleep(600)
threading.Thread(target=sc.parallelize([0], 1).foreach, args=[write]).start()
wait_for(folder + "/worker")
print("writing")
wait_for(folder + "/crash")
os.abort()
"""


def test_a_stop_or_a_crash_ends_the_tasks_jobs_and_processes_and_no_others(gang, bystander, tmp_path):
    folders = [tmp_path / "stopped", tmp_path / "crashed"]
    for folder in folders:
        folder.mkdir()
    stopped, crashed = (gang.send(WRITER, arguments=[str(folder)]) for folder in folders)
    gang.printed(stopped, "writing")
    gang.printed(crashed, "writing")
    gang.stop(stopped)
    (folders[1] / "crash").touch()
    endings = [(each["exit_code"], each["was_stopped"]) for each in map(gang.outcome, (stopped, crashed))]
    assert endings == [(143, True), (134, False)]
    pids = [(folder / name).read_text() for folder in folders for name in ("child", "worker")]
    eventually(lambda: not any(map(is_running, pids)), seconds=10)


def test_a_daemon_that_keeps_the_tasks_connection_does_not_hold_back_its_outcome(gang, tmp_path):
    script = f"""{SESSION}
reading, writing = os.pipe()
if os.fork() == 0:
    os.setsid()
    os.write(writing, b".")
    wait_for(sys.argv[1])
    os._exit(0)
os.read(reading, 1)
print("done")
"""
    try:
        assert gang.succeeded(gang.send(script, arguments=[str(tmp_path / "go")])) == ["done"]
    finally:
        (tmp_path / "go").touch()


def test_two_streams_call_back_their_own_processes_and_end_with_them(gang, tmp_path):
    script = f"""{SESSION}
def batch(rows, number):
    print("batch of", sys.argv[1], sc.getLocalProperty("sparkgang.work") is not None)
stream = spark.readStream.format("rate").load().writeStream.foreachBatch(batch).start()
spark.streams.awaitAnyTermination()
"""
    names = {word: gang.send(script, arguments=[word]) for word in ("one", "two")}
    for word, name in names.items():
        gang.printed(name, f"batch of {word} True")
    for name in names.values():
        gang.stop(name)
    assert all(gang.outcome(name)["was_stopped"] for name in names.values())


def test_what_the_jvm_cannot_give_is_refused(gang):
    script = """
from pyspark import SparkConf, SparkContext
from pyspark.sql import SparkSession
def refused(ask):
    try:
        ask()
    except RuntimeError as refusal:
        assert "hush" not in str(refusal)
        print(str(refusal).split(",")[0])
refused(lambda: SparkContext(conf=SparkConf().set("spark.sql.extensions", "hush")))
spark = SparkSession.builder.config("spark.sql.catalogImplementation", "in-memory").getOrCreate()
refused(SparkSession.builder.config("spark.hadoop.fs.s3a.secret.key", "hush").getOrCreate)
refused(lambda: spark._jsc.hadoopConfiguration().set("fs.s3a.access.key", "hush"))
SparkSession.builder.enableHiveSupport().getOrCreate()
"""
    name = gang.send(script)
    assert gang.outcome(name)["exit_code"] == 1
    lines = gang.lines(name)
    assert lines[:4] == [
        "The script sets spark.sql.extensions",
        "The script sets spark.hadoop.fs.s3a.secret.key",
        "The script sets spark.hadoop.fs.s3a.access.key",
        "Traceback (most recent call last):",
    ]
    assert 'job.py", line 14' in lines[4]
    assert "enableHiveSupport()" in lines[-1]
    assert "share_gang=False" in lines[-1]


def test_an_application_is_found_by_its_uri(gang, tmp_path):
    (tmp_path / "beside.py").write_text("WORD = 'beside'")
    (tmp_path / "a job.py").write_text("import beside; print(beside.WORD)")
    (tmp_path / "far.py").write_text("import os; open(os.environ['SPARKGANG_RESULT'], 'w').write('x' * 1001)")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        far = gang.send(application=f"http://127.0.0.1:{server.server_port}/far.py")
        gang.succeeded(far)
        server.shutdown()
    assert (gang.result(far), gang.outcome(far)["result_bytes"]) == (None, 1001)
    assert gang.succeeded(gang.send(application=f"local://{tmp_path}/a%20job.py")) == ["beside"]


def test_a_task_leaves_nothing_in_the_jvm_but_the_files_that_it_added(gang):
    first = f"""{SESSION}
spark.range(3, numPartitions=1).cache().count()
pathlib.Path("added.py").write_text("")
sc.addPyFile("added.py")
"""
    second = f"""{SESSION}
from urllib.parse import urlsplit
pathlib.Path("added.py").write_text("")
sc.addPyFile("added.py")
state, context = spark._jsparkSession.sharedState(), sc._jsc.sc()
assert state.cacheManager().isEmpty() and state.activeStreamingQueries().isEmpty()
assert all(os.path.exists(urlsplit(file).path) for file in sc.listFiles)
pools = context.taskScheduler().rootPool().schedulableNameToSchedulable()
assert not any("sparkgang" in pool for pool in pools)
assert len(list(pathlib.Path.cwd().parents[1].glob("work-*"))) == 1

getattr(sc._jvm, "org.apache.spark.sql.hive.HiveUtils$").__getattr__("MODULE$")
settings = getattr(getattr(sc._jvm, "org.apache.spark.sql.internal.SQLConf$"), "MODULE$")
keys = [entry.key() for entry in sc._jvm.java.util.ArrayList(settings.getConfigEntries())]
print(json.dumps([key for key in keys if settings.isStaticConfigKey(key)]))
"""
    gang.succeeded(gang.send(first))
    static = json.loads(gang.succeeded(gang.send(second))[0])
    assert "spark.sql.hive.metastore.version" in static
    assert not [key for key in static if is_of_the_session(key)]
    assert "could not" not in gang.log()


def test_work_that_the_drivers_end_breaks_gets_no_outcome_and_the_driver_fails(gang):
    """A JVM ends only once, so each Spark shows one way."""
    waiting = gang.send("import os, time; print(os.getpid()); print('up'); time.sleep(600)")
    gang.printed(waiting, "up")
    if gang.major == "3":
        broken, code, reason = [waiting], 143, "sparkgang: the driver got SIGTERM"
        gang.program_above(int(gang.lines(waiting)[0])).terminate()
    else:
        broken, code, reason = (
            [waiting, gang.send(f"{SESSION}\nsc._jsc.sc().stop()")],
            1,
            "sparkgang: Spark has stopped",
        )
    assert gang.jvm.wait(60) == code
    assert gang.log().splitlines()[-1].startswith(reason)
    for name in broken:
        assert gang.config_map(name)["data"].keys() == {work.REQUEST, work.STARTED}
