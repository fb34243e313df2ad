from collections import Counter
from functools import partial

import pytest
from hypothesis import HealthCheck, Phase, given, settings

import mqttstash as ms
from oracle import model
from oracle.histories import Stored, recorded_histories, stored_histories
from oracle.plant import Plant
from oracle.questions import ask, check, questions
from oracle.recorder import Recorder, RecorderProcess, gaps_of
from support.api import TOKEN, served

pytestmark = pytest.mark.soak


@pytest.fixture
def drawing(request):
    """The same examples in each run. The soak takes far more, and new ones."""
    is_soak = request.config.getoption("soak")
    return lambda examples: settings(
        max_examples=examples * (30 if is_soak else 1),
        derandomize=not is_soak,
        # Shrinking takes minutes, and a failure shows the rows in any case.
        phases=[Phase.generate],
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )


def test_imports_and_appends(drawing, tmp_path_factory):
    answers = Counter()

    @drawing(40)
    @given(stored_histories, questions(30))
    def run(steps, asked):
        folder = tmp_path_factory.mktemp("oracle")
        stored = Stored("file", Recorder(), folder / "archive")
        stored.recorder.open(folder / "plant.duckdb")
        with stored.recorder.store:
            for name, *arguments in steps:
                getattr(stored, name)(*arguments)
            # With what the steps have left of the index, and then with a whole one.
            for _ in range(2):
                for call, arguments in asked:
                    answers[call] += check(stored.recorder.ask, stored.history(), call, arguments)
                stored.index()

    run()
    assert min(answers.values()) >= 5, answers


@pytest.fixture
def compare_all_sources(mosquitto, with_faults, tmp_path_factory, cleanup):
    processes = [RecorderProcess(with_faults) for _ in range(2)]
    for process in processes:
        cleanup.callback(process.kill)

    def compare(steps, asked):
        def check_all(ask_source, history, **options):
            return sum(check(ask_source, history, *question, **options) for question in asked)

        mosquitto.restart()
        folder = tmp_path_factory.mktemp("oracle")
        # A step of the clock dates the gaps anew, after which the test cannot tell which one a snapshot followed.
        may_retain = all(name != "set_clock" for name, *_ in steps)
        plant = Plant(mosquitto.url, processes, folder / "plant.duckdb", may_retain)
        try:
            for step in [*steps, ("set_clock", 0), ("publish", [])]:
                plant.play(*step)
            histories = [recording.history() for recording in plant.both]
            answers = check_all(plant.file.recorder.ask, histories[0])
            check_all(plant.memory.recorder.ask, histories[1])
            plant.file.index()
            with ms.Store(plant.file.path, read_only=True) as reader:
                check_all(partial(ask, reader["all"]), histories[0])
                with served(reader._subject(None)) as address, ms.connect(address, TOKEN) as remote:
                    check_all(partial(ask, remote["all"]), histories[0])
            for recording in plant.both:
                recording.recorder.archive(folder / "archive")
            of_both = model.History(
                plant.file.rows + plant.memory.rows, histories[0].gaps + histories[1].gaps
            )
            check_all(partial(ask, ms.Archive(folder / "archive")), of_both, is_in_time_order=True)
            # These are still in the journal when it dies.
            plant.play("publish", [{"topic": "p/a", "payload": {"v": 9}, "qos": 1, "retain": False}])
        finally:
            plant.publisher.close()
            processes[0].kill()
            processes[0].start()
            plant.memory.recorder.close()
            plant.memory.recorder.set_clock(0)
        with ms.Store(plant.file.path, read_only=True) as reader:
            check_all(partial(ask, reader["all"]), plant.file.history(gaps_of(reader)))
        return answers

    return compare


def test_recordings_on_every_source(compare_all_sources, drawing):
    answers = []

    @drawing(10)
    @given(recorded_histories, questions(16))
    def run(steps, asked):
        answers.append(compare_all_sources(steps, asked))

    run()
    assert sum(answers) >= 3 * len(answers), answers


def test_more_rows_than_a_task_or_a_row_group(compare_all_sources, drawing):
    @drawing(2)
    @given(recorded_histories, recorded_histories, questions(8))
    def run(earlier, later, asked):
        later = [step for step in later if step[0] != "trim"]
        compare_all_sources([*earlier, ("add_noise", 125_000), *later], asked)

    run()
