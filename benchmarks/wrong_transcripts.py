"""How many spoiled transcripts the default `max-misfit` skips, and how many good ones."""

import random
from collections.abc import Callable

import yaml

from benchmarks.audio_corpus import write_table
from benchmarks.bench import Bench
from benchmarks.measuring import shell
from egsmith.io.text import read_mapping
from egsmith.shards.skips import read_skips

_SHARE = 0.1
# Each gets a transcript's words, and those of another utterance.
_FAULTS: dict[str, Callable[[list[str], list[str]], list[str]]] = {
    "another's transcript": lambda _, other: other,
    "half of the words": lambda words, _: words[: len(words) // 2],
    "two words added": lambda words, other: words + other[:2],
}


def wrong_transcripts(bench: Bench) -> None:
    published = bench.original.root.with_name("published")
    if not published.is_dir():
        bench.figure("Wrong transcripts", "left out: it needs `published/` beside AN4")
        return
    texts = {key: text.split() for key, text in read_mapping(published / "train/text").items()}
    long_enough = [key for key, words in texts.items() if len(words) > 1]
    (data := bench.scratch / "spoiled").mkdir()
    for name in ("wav.scp", "utt2spk"):
        (data / name).symlink_to(published / "train" / name)
    inputs = {"root": str(published), "data": str(data), "base-model": "model"}
    config = {"output-dir": str(data / "out"), "max-skipped": 1, "inputs": inputs, "prepare": {}}
    (data / "config.yaml").write_text(yaml.safe_dump(config))
    for fault, spoil in _FAULTS.items():
        caught = spoiled = blamed = 0
        for draw in range(bench.repeats):
            chance = random.Random(draw)
            wrong = {}
            for key in chance.sample(long_enough, round(_SHARE * len(texts))):
                other = chance.choice([each for each in long_enough if texts[each] != texts[key]])
                wrong[key] = spoil(texts[key], texts[other])
            write_table(data / "text", ((k, " ".join(v)) for k, v in (texts | wrong).items()))
            shell("egsmith run config.yaml --cores 2", data)
            skipped = {skip.utterance for skip in read_skips(data / "out/skipped.tsv")}
            caught += len(skipped & wrong.keys())
            blamed += len(skipped - wrong.keys())
            spoiled += len(wrong)
        good = bench.repeats * len(texts) - spoiled
        bench.figure(f"Skipped with {fault}", f"{caught} of {spoiled}, and {blamed} of {good} good")
