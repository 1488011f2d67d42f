"""A job that is forked from the run's server is like one that starts afresh."""

import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from egsmith.shards import layout
from experiments import digests, edit_lines, paused_run, planned_rules, run_recipe
from processes import arguments, children, members, processes_of
from support import PROJECT, SNAKEMAKE, need, run

pytestmark = pytest.mark.slow

SLOW = {"num-epochs": 60}
SPILLING = "work/egs/.spill.*.partial"
NOBODY = 65534


def open_files(pid):
    return [os.readlink(link) for link in Path(f"/proc/{pid}/fd").iterdir()]


def test_a_job_holds_its_share_of_the_lock_and_nothing_of_the_controllers(small):
    with paused_run(small.config(frames=SLOW), SPILLING) as process:
        running = processes_of(process)
        held = {role: open_files(pid) for role, pid in running._asdict().items()}
        assert set(members(process)) == {process.pid, *running}
        os.killpg(process.pid, signal.SIGKILL)
    locks = {role: [Path(f).name for f in held[role] if f.endswith(".lock")] for role in held}
    assert locks == {"server": [], "client": [], "job": ["jobs.lock"]}
    assert not [name for name in held["job"] if name.startswith("socket:")]


def test_a_command_in_a_specifier_sees_the_same_in_a_forked_job_and_a_fresh_one(small):
    script = small.folder / "look.sh"
    script.write_text(
        "{ env -u EGSMITH_RUN | sort; umask; ulimit -a; pwd; grep '^Sig[BI]' /proc/self/status\n"
        'cat; echo "output"; } >"$SEEN"; tr "\\0" " " </proc/$1/cmdline >"$SEEN.job"\n'
        "for speaker in $(cut -d' ' -f1 data/train/spk2utt); do echo \"$speaker [ 1 ]\"; done\n"
    )
    config = small.config({"spk-vecs": f"ark:bash {script} $PPID |"})
    seen = small.folder / "seen"

    def limit():
        os.umask(0o027)
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 300))

    def look(*first):
        program = [sys.executable, "-c", "; ".join([*first, "import egsmith.__main__"])]
        target = ["--cores", 1, "--force", "work/shards/speaker_vectors.1.data"]
        environment = os.environ | {"SEEN": str(seen), "ODD": "two\nlines"}
        run([*program, "run", config, *target], env=environment, preexec_fn=limit)
        return seen.read_text(), "--serve" in Path(f"{seen}.job").read_text()

    view, is_forked = look()
    assert is_forked
    assert "0027" in view
    assert look("import egsmith.recipe.jobs.server as s", "s.can_fork = lambda _: False") == (
        view,
        False,
    )


def test_a_jobs_usage_is_its_own_and_the_callers_figures_include_it(small):
    config = small.config(frames=SLOW)

    def usages(program, *flags, **settings):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        run([sys.executable, *program, "run", config, "-c1", *flags], fresh=True, **settings)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        folder = (small.output / layout.usage(layout.LOGS / "any.log")).parent
        used = {path.stem: json.loads(path.read_text()) for path in folder.iterdir()}
        total = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        return used, total

    forked, total = usages(["-m", "egsmith"], "--forceall")
    assert total > sum(usage["cpu_seconds"] for usage in forked.values())
    afresh = "import egsmith.recipe.jobs.server as s; s.can_fork = lambda _: False"
    listing_imports = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    again = "--forcerun", "randomize", "checksum_inputs"
    fresh, _ = usages(["-c", f"{afresh}; import egsmith.__main__"], *again, env=listing_imports)
    for job in ("egs.randomize.1", "egs.gather.1"):
        assert forked[job] != fresh[job]
        assert forked[job]["peak_mb"] == pytest.approx(fresh[job]["peak_mb"], rel=0.15)
    assert forked["egs.finish"]["peak_mb"] < forked["egs.gather.1"]["peak_mb"]

    # With its own Python, a job that only copies or lists files loads no compiler.
    for job in ("egs.randomize.1", "egs.finish", "inputs.checksum", "report"):
        imported = {*(small.output / layout.log(job)).read_text().split()}
        assert "numpy" in imported
        assert ("numba.core" in imported) == (job == "egs.randomize.1")


def test_no_server_starts_without_work(small):
    config = small.config()
    run_recipe(config)
    refuse = "import egsmith.recipe.jobs.server as s; s.start_server = None"
    program = [sys.executable, "-c", f"{refuse}; import egsmith.__main__", "run", config]
    run([*program, "--dry-run", "--forceall"])
    run(program)
    assert "'NoneType' object is not callable" in run([*program, "-F"], check=False).stderr


def test_plain_snakemake_forks_too(small):
    config = small.config(frames=SLOW)
    with paused_run(config, SPILLING, [*SNAKEMAKE, "--configfile", config]) as process:
        assert arguments(processes_of(process).client)[-2] == "logs/egs.randomize.1.log"
    assert process.returncode == 0
    assert members(process) == []


def test_jobs_start_afresh_once_the_server_is_gone(small, small_original):
    config = small.config()
    shutil.rmtree(small.output)
    with paused_run(config, ".egsmith/run.json") as process:
        (server,) = (pid for pid in children(process.pid) if "--serve" in arguments(pid))
        os.kill(server, signal.SIGKILL)
    # A job that was at work has gone with it.
    if process.returncode:
        assert "the job was killed" in process.said
        run_recipe(config)
    assert digests(small.output, ["egs"]) == digests(small_original.output, ["egs"])


@pytest.mark.parametrize("added", ["# A comment.", "EDITED = 1"])
def test_code_that_is_edited_during_a_run_is_not_recorded(small, monkeypatch, added):
    install = small.folder / "install"
    for name in ("lib", "rules", "profiles", "envs"):
        shutil.copytree(PROJECT / name, install / name)
    shutil.copy(PROJECT / "Snakefile", install)
    monkeypatch.setenv("PYTHONPATH", str(install / "lib"))
    config = small.config(frames=SLOW)
    edited = install / "lib/egsmith/errors.py"
    original = edited.read_text()
    with paused_run(config, SPILLING) as process:
        edit_lines(edited, lambda lines: [*lines, added])
    edited.write_text(original)
    is_harmless = added.startswith("#")
    assert (process.returncode == 0) == is_harmless
    assert ("code was edited during the run" in process.said) != is_harmless
    assert ("randomize" in planned_rules(config)) != is_harmless


class Server:
    """One that the test starts, with a client for it whose fresh command only prints `afresh`."""

    def __init__(self, folder):
        self.package = folder / "lib/egsmith"
        shutil.copytree(PROJECT / "lib/egsmith", self.package)
        self.address = f"egsmith-test-{os.urandom(8).hex()}"
        self.folder = folder
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"\0{self.address}")
            listener.listen()
            program = [sys.executable, "-P", self.package / "recipe/jobs/__main__.py"]
            self.process = subprocess.Popen(
                [*program, "--serve", str(listener.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[listener.fileno()],
            )

    def takes_a_job(self):
        return client_is_served(self.address, self.folder)


def client_is_served(address, folder):
    client = PROJECT / "lib/egsmith/recipe/jobs/client.py"
    command = [sys.executable, "-P", "-S", client, address, shutil.which("echo"), "afresh", "log"]
    return run(command, input=b"{}", cwd=folder, check=False).stdout != b"afresh log\n"


@pytest.fixture
def server(tmp_path):
    server = Server(tmp_path)
    yield server
    server.process.communicate()


def test_a_server_whose_code_is_out_of_date_takes_no_job(server):
    assert server.takes_a_job()
    edit_lines(server.package / "errors.py", lambda lines: [*lines, "EDITED = 1"])
    assert not server.takes_a_job()


def as_another_user(work):
    """Starts a process that ends with status 0 if `work` gives True."""
    need(os.geteuid() == 0, "needs root's right to be another user")
    if (child := os.fork()) == 0:
        try:
            os.setuid(NOBODY)
            signal.alarm(120)  # In case the test fails and leaves it waiting.
            os._exit(0 if work() else 1)
        finally:
            os._exit(2)
    return child


def test_another_user_is_not_served(server):
    def is_turned_away():
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(f"\0{server.address}")
            return connection.recv(1) == b""

    assert not is_turned_away()
    assert os.waitpid(as_another_user(is_turned_away), 0)[1] == 0
    assert server.takes_a_job()


def test_another_users_server_is_told_nothing(tmp_path):
    address = f"egsmith-test-{os.urandom(8).hex()}"
    ready, told = socket.socketpair()

    def hears_nothing():
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"\0{address}")
            listener.listen()
            told.send(b"!")
            connection, _ = listener.accept()
            try:
                connection.send(b"!")
                return connection.recv(1) == b""
            except ConnectionError:
                return True

    assert not client_is_served(address, tmp_path)
    with ready, told:
        other = as_another_user(hears_nothing)
        ready.recv(1)
    assert not client_is_served(address, tmp_path)
    assert os.waitpid(other, 0)[1] == 0
