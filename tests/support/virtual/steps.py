"""Steps that many tests in virtual time share."""


def running_job(world, script, **arguments):
    task = world.submit(script, **arguments)
    world.until(lambda: world.is_whole(task))
    return task


def job_of_a_dead_worker(world, script):
    task = running_job(world, script, deferrable=False)
    world.airflow.workers[0].die()
    return task


def assert_one_run(world, task, codes=("success",)):
    world.finish()
    assert task.codes == list(codes), world.timeline()
    assert [run.outcome for run in world.runs(task)] == ["succeeded"], world.timeline()


def assert_no_violations(play, seeds):
    for seed in seeds:
        world, violations = play(seed)
        assert not violations, f"seed {seed}: {world.report(violations)}"
