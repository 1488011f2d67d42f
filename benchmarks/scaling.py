"""Whole runs at large dimensions: memory against each job's request, and time against length."""

import shutil
from collections.abc import Iterable

from benchmarks.bench import Bench
from benchmarks.corpus import FRAMES_PER_HOUR
from benchmarks.jobs import Job, read_jobs
from benchmarks.made_up import MadeUp
from benchmarks.measuring import BenchmarkError, shell
from benchmarks.recipes import write_config

_WIDE_CHUNKS = {"left-context": 40, "right-context": 40}
_ALL_EXAMPLES: dict[str, object] = {
    "discriminative": {},
    "frames": {"frequency-power": 0.5, "num-samples": 100_000},
    "nnet3": {},
}
_MEMORY_CASES: dict[str, tuple[MadeUp, dict[str, object]]] = {
    "p-norm 3 x 3000/300, 9,000 pdfs": (
        MadeUp(20, 500, hidden=3000, pdfs=9000),
        {
            "precondition": {},
            "frames": {"samples-per-iter": 3500, "num-frames-diagnostic": 1024},
            "discriminative": {},
        },
    ),
    "80 dimensions, nnet3 context 40/40": (
        MadeUp(3500, 1000, dim=80),
        {"nnet3": _WIDE_CHUNKS | {"num-utts-subset": 301}},
    ),
    "80 dimensions, the model's context 40/40": (
        MadeUp(443, 1000, dim=80, context=40),
        {"frames": {}},
    ),
    "one-hour utterances, 80 + 100 dimensions, 2,000 pdfs": (
        MadeUp(2, FRAMES_PER_HOUR, dim=80, ivector_dim=100, context=16, pdfs=2000),
        {"discriminative": {}, "frames": {}, "nnet3": _WIDE_CHUNKS},
    ),
}
# Jobs below this are mostly the interpreter. They are compared, but not printed.
_LEAST_PRINTED_MB = 400
_SHORT_FRAMES = FRAMES_PER_HOUR // 4
_LONG_FRAMES = FRAMES_PER_HOUR


def memory(bench: Bench) -> None:
    """It fails if any job's peak is over what Snakemake asked for."""
    short = []
    for name, (experiment, sections) in _MEMORY_CASES.items():
        jobs = _run(bench, experiment, sections)
        for job in jobs:
            covered = job.peak_mb <= job.request_mb
            if not covered:
                short.append(f"{job.rule} ({name})")
            if job.peak_mb >= _LEAST_PRINTED_MB:
                request = f"{job.request_mb} MB"
                bench.figure(f"{name}: `{job.rule}`", f"{job.peak_mb:.0f} MB", request, covered)
        share = max(job.fullness for job in jobs)
        label = f"{name}: the fullest of {len(jobs)} jobs"
        bench.figure(label, f"{share:.0%}", "100%", share <= 1)
    if short:
        raise BenchmarkError(f"too little memory is asked for by {', '.join(short)}")


def lengths(bench: Bench) -> None:
    """The same amount of speech in short and in long utterances should take the same time."""

    def seconds(frames: int) -> dict[str, float]:
        experiment = MadeUp(2 * _LONG_FRAMES // frames, frames, ivector_dim=100)
        return {job.rule: job.cpu_seconds for job in _run(bench, experiment, _ALL_EXAMPLES)}

    short, long = seconds(_SHORT_FRAMES), seconds(_LONG_FRAMES)
    name = "CPU s for two hours, in utterances of 15 / 60 minutes"
    bench.figure(name, f"{sum(short.values()):.1f} / {sum(long.values()):.1f}")
    for rule in _slowest(long):
        measured = f"{short[rule]:.1f} / {long[rule]:.1f}"
        bench.figure(f"Of that, `{rule}`", measured, "under twice", long[rule] < 2 * short[rule])


def _slowest(seconds: dict[str, float]) -> Iterable[str]:
    return sorted(seconds, key=seconds.__getitem__, reverse=True)[:5]


def _run(bench: Bench, experiment: MadeUp, sections: dict[str, object]) -> list[Job]:
    """With one job a rule."""
    root, output = bench.scratch / "made-up", bench.scratch / "made-up-output"
    config = write_config(root, output, inputs=experiment.write(root), jobs=1, **sections)
    shell(f"egsmith run {config} --cores 1", root)
    jobs = read_jobs(output)
    for folder in (root, output):
        shutil.rmtree(folder)
    return jobs
