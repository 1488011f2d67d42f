import os
import sys
from pathlib import Path

import msgspec
import pytest

from egsmith.audio.recordings import (
    Utterance,
    holds_audio,
    list_utterances,
    listing_files,
    shares,
    text_files,
)
from egsmith.errors import DataError
from support import run

DATA = Path("corpus/data")
TABLES = {
    "wav.scp": "call /audio/a call.wav\nTalk sox talk.sph -t wav - |\nunused /audio/b.wav\n",
    "segments": "b call 0.5 2\né call 2 -1 1\nZ Talk 0 1e1\n",
    "text": "b Hello,  world!\né\n",
    "utt2spk": "b ann\né bob\nZ ann\nunused cy\n",
}
LISTED = [
    Utterance("Z", "ann", "sox talk.sph -t wav - |", True, 0, 10),
    Utterance("b", "ann", "/audio/a call.wav", False, 0.5, 2, "Hello,  world!"),
    Utterance("é", "bob", "/audio/a call.wav", False, 2, None, "", 1),
]


def write(root, files):
    for name, content in files.items():
        (root / DATA / name).parent.mkdir(parents=True, exist_ok=True)
        (root / DATA / name).write_bytes(content.encode() if isinstance(content, str) else content)


def keys_and_faults(root):
    faults = []
    keys = [each.key for each in list_utterances(root, DATA, on_fault=faults.append)]
    return keys, [str(fault).replace(f"{DATA}/", "") for fault in faults]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", " \r\n\r\n").rstrip(),
        lambda text: "".join("\ufeff" + x.replace(" ", "\t", 1) for x in text.splitlines(True)),
    ],
)
def test_a_data_directory(tmp_path, saved):
    write(tmp_path, {name: saved(text) for name, text in TABLES.items()})
    listed = list_utterances(tmp_path, DATA)
    assert listed == LISTED
    assert msgspec.json.decode(msgspec.json.encode(listed), type=list[Utterance]) == listed


def test_wav_scp_is_enough(tmp_path):
    write(tmp_path, {"wav.scp": "a /old/a.wav\nb cat /old/b.wav |\n"})
    assert list_utterances(tmp_path, DATA, {"/old": "/new"}) == [
        Utterance("a", "a", "/new/a.wav"),
        Utterance("b", "b", "cat /new/b.wav |", True),
    ]
    tables = [DATA / name for name in ("wav.scp", "text", "segments", "utt2spk")]
    assert listing_files(tmp_path, DATA, {"/old": "/new"}) == [*tables, Path("/new/a.wav")]
    assert text_files(tmp_path, DATA) == [DATA / "text"]


def test_paths_start_at_the_root_or_else_near_the_directory(tmp_path):
    script = "a a.wav\nb b.wav\nc c.ark:9\nd d.wav\n"
    files = ["../../a.wav", "a.wav", "b.wav", "../b.wav", "../c.ark"]
    write(tmp_path, {"wav.scp": script, **dict.fromkeys(files, "")})
    found = [each.audio for each in list_utterances(tmp_path, DATA)]
    assert found == ["a.wav", "corpus/data/b.wav", "corpus/c.ark:9", "d.wav"]
    (tmp_path / "link").symlink_to(DATA)
    assert list_utterances(tmp_path, Path("link"))[2].audio == "link/../c.ark:9"
    assert Path("corpus/c.ark") in listing_files(tmp_path, DATA)


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("wav.scp", "call other.wav", "line 4 repeats the key call"),
        ("wav.scp", "lonely", "lonely has no file or command"),
        ("text", "x words", "x has a transcript, but no audio in segments"),
        ("text", "b again", "line 3 repeats the key b"),
        ("segments", "unused nowhere 0 1", "unused: its recording nowhere is not in wav.scp"),
        ("segments", "unused call 2 2", "unused: ends at 2 seconds, which is not after its start"),
        ("segments", "unused call -1 2", "unused: cannot run from -1 to 2"),
        ("segments", "unused call 0 nan", "unused: cannot run from 0 to nan"),
        ("segments", "unused call 0,5 2", "unused: expected a recording, a start and an end"),
        ("segments", "unused call 0", "unused: expected a recording"),
        ("segments", "unused call 0 1 A", "unused: expected a recording"),
        ("segments", "unused call 0 1 0 0", "unused: expected a recording"),
        ("segments", "unused call 0 1 -1", "unused: has the channel -1"),
    ],
)
def test_a_faulty_line_is_named_and_the_rest_is_listed(tmp_path, name, line, message):
    write(tmp_path, TABLES | {name: TABLES[name] + line})
    keys, (fault,) = keys_and_faults(tmp_path)
    assert keys == ["Z", "b", "é"]
    assert fault.startswith(f"{name}: {message}")
    with pytest.raises(DataError, match=message):
        list_utterances(tmp_path, DATA)


def test_each_utterance_needs_one_speaker(tmp_path):
    write(tmp_path, TABLES | {"utt2spk": "b Ann Lee\nZ ann\n"})
    assert keys_and_faults(tmp_path) == (
        ["Z"],
        [
            "utt2spk: b needs one word as its speaker, not 'Ann Lee'",
            "utt2spk: has no utterance é, which segments lists",
        ],
    )


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_an_unreadable_table_is_one_fault(tmp_path, name, encoding):
    write(tmp_path, TABLES | {name: ("ü x\n" + TABLES[name]).encode(encoding)})
    keys, (fault,) = keys_and_faults(tmp_path)
    assert not keys
    assert fault.startswith(f"{name}: ")
    assert fault.endswith("save it as UTF-8")
    assert DATA / name in listing_files(tmp_path, DATA)


def test_a_folder_of_audio(tmp_path):
    files = {
        "take 1.WAV": "",
        "take 1.Txt": "\ufeffOne,\r\n\r\n two.\r\n",
        "Ann Lee/day 1/v1.2.flac": "",
        "Ann Lee/day 1/v1.2.lab": "three",
        "Ann Lee/day 1/v1.2.txt": "three\n",
        "bob/cafe\u0301.mp3": "",
        "bob/café.mp3.txt": "quatre",
        "bob/quiet.ogg": "",
        "bob/quiet.txt": "",
        "bob/untold.wav": "",
    }
    ignored = ["._take 1.WAV", ".old/a.wav", "__MACOSX/a.wav", "notes.pdf", "bob/video.mp4"]
    write(tmp_path, files | dict.fromkeys([*ignored, "README.txt"], "x"))
    (tmp_path / DATA / "bob/loop").symlink_to("..")
    assert list_utterances(tmp_path, DATA) == [
        Utterance("Ann_Lee-day_1-v1.2", "Ann_Lee", f"{DATA}/Ann Lee/day 1/v1.2.flac", text="three"),
        Utterance("bob-café", "bob", f"{DATA}/bob/cafe\u0301.mp3", text="quatre"),
        Utterance("bob-quiet", "bob", f"{DATA}/bob/quiet.ogg", text=""),
        Utterance("bob-untold", "bob", f"{DATA}/bob/untold.wav"),
        Utterance("take_1", "take_1", f"{DATA}/take 1.WAV", text="One, two."),
    ]
    watched = set(listing_files(tmp_path, DATA))
    assert watched >= {DATA / name for name in [*files, "wav.scp"]}
    assert watched.isdisjoint(DATA / name for name in ignored)
    texts = {path for path in watched if path.suffix.lower() in (".txt", ".lab")}
    assert set(text_files(tmp_path, DATA)) == texts


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a b.wav": "", "a_b.wav": ""}, "a b.wav and a_b.wav would both be the utterance a_b"),
        ({"a.flac": "", "a.wav": ""}, "a.flac and a.wav would both be the utterance a"),
        ({"a-b.wav": "", "a/b.wav": ""}, "a-b.wav and a/b.wav would both be the utterance a-b"),
        ({"a.txt": "one"}, "a.txt: has no audio file of the same name"),
        ({"a.txt": "one", "a.m4a": ""}, "a.m4a: is in a format that egsmith does not read"),
        ({"a.wav": "", "a.txt": "1", "a.lab": "2"}, "a.lab and a.txt are different transcripts"),
        ({"a.wav": "", "a.txt": b"one\ncaf\xe9"}, "a.txt: line 2 is not UTF-8 text"),
        ({"a.wav": "", "a.txt": "one".encode("utf-16")}, "a.txt: is UTF-16 text"),
        ({os.fsdecode(b"caf\xe9.wav"): ""}, "caf\\udce9.wav: its name is not UTF-8"),
    ],
)
def test_a_faulty_file_is_named_and_the_rest_is_listed(tmp_path, files, message):
    write(tmp_path, files | {"z.wav": ""})
    keys, (fault,) = keys_and_faults(tmp_path)
    assert "z" in keys
    assert fault.startswith(message)


def test_what_holds_audio(tmp_path):
    assert not holds_audio(tmp_path, DATA)
    assert "cannot be listed: No such file" in keys_and_faults(tmp_path)[1][0]
    assert text_files(tmp_path, DATA) == []
    write(tmp_path, {"feats.scp": "", "._a.wav": ""})
    assert not holds_audio(tmp_path, DATA)
    assert "has no utterances" in keys_and_faults(tmp_path)[1][0]
    write(tmp_path, {"deep/down/a.MP3": "", "../other/wav.scp": ""})
    assert holds_audio(tmp_path, DATA)
    assert holds_audio(tmp_path, Path("corpus/other"))


@pytest.mark.parametrize("jobs", [1, 3, 7, 100])
def test_shares_are_even_and_keep_recordings_whole(jobs):
    utterances = [
        Utterance(f"{part}-{number:02}", "s", f"{number}.wav", False, part * 99, part * 99 + number)
        for number in range(1, 41)
        for part in range(3)
    ]
    divided = shares(utterances, jobs)
    assert len(divided) == jobs
    assert divided == shares(utterances[::-1], jobs)
    assert sorted(u.key for share in divided for u in share) == sorted(u.key for u in utterances)
    assert all(share == sorted(share, key=lambda u: u.key) for share in divided)
    assert sum(len({u.audio for u in share}) for share in divided) == 40
    loads = [sum(u.end - u.start for u in share) for share in divided]
    assert max(loads) <= max(120, 1.05 * sum(loads) / jobs)


def test_whole_recordings_are_shared_by_count():
    utterances = [Utterance(str(number), "s", f"{number}.wav") for number in range(10)]
    assert [len(share) for share in shares(utterances, 4)] == [3, 3, 2, 2]


@pytest.mark.slow
def test_importing_loads_no_heavy_library():
    program = "import sys, egsmith.audio.front_end, egsmith.audio.recordings; print(*sys.modules)"
    loaded = run([sys.executable, "-c", program]).stdout.decode().split()
    assert "egsmith.audio.recordings" in loaded
    assert not {"numba", "soundfile", "kaldi_native_fbank"} & set(loaded)
