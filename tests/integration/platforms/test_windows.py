"""Windows' limits. Where the tests run on another system, their programs imitate those limits."""

import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest
from harness import environment, programs_beside, under, windows_only

read_program = programs_beside(__file__)


@pytest.mark.skipif(
    not hasattr(ProcessPoolExecutor, "_launch_processes"),
    reason="in early 3.10, even fork starts workers on demand",
)
def test_executor_starts_workers_as_needed_with_the_state_of_its_first_submit(project):
    results = [(f"ForkProcess-{number}", "first", "first") for number in (1, 2, 3)]
    # The 3 is also the number of one of the executor's pipes, which must not matter.
    assert project.run(read_program("executor_on_demand"), env={"SHLVL": "3"}).lines == [
        "1 Process-5",
        *["printed"] * 3,
        str(results),
        "3",
        "with an initializer 2",
        "with a pipe 2 2",
    ]


def test_pool_with_more_workers_than_one_wait_can_take(project):
    assert project.run(read_program("large_pool")).lines == ["[4, 3, 2, 1]"]


@windows_only
def test_named_memory_stays_shared_whatever_the_alphabet_of_its_name(project):
    assert project.run(read_program("named_memory")).lines == ["[7, 7, 7]"]


def test_worker_starts_while_the_parent_reads_a_piped_stdin_and_then_shares_it(project):
    project.write(
        "main.py",
        """
        import multiprocessing, os, threading

        def work():
            print("worker", flush=True)
            first_request_is_read.wait()
            print(os.read(0, 6).decode(), flush=True)

        def read():
            print(os.read(0, 5).decode(), flush=True)
            first_request_is_read.set()

        if __name__ == "__main__":
            first_request_is_read = multiprocessing.Event()
            threading.Thread(target=read).start()
            multiprocessing.Process(target=work).start()
        """,
    )
    command = [sys.executable, *under("spawn"), "main.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=project.folder, env=environment(), **pipes) as process:
        assert process.stdout.readline().strip() == b"worker"
        assert process.communicate(b"firstsecond")[0].split() == [b"first", b"second"]
