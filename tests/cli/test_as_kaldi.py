"""The linked programs in the place of Kaldi's: flags, logs, statuses and signals."""

import os
import re
import shlex
import signal
import subprocess

import click
import pytest

from egsmith.cli.main import KALDI_COMMANDS
from egsmith.cli.main import egsmith as program
from support import DEMO, egsmith, run

# Kaldi removed these in 2014.
GONE = {"nnet-randomize-frames", "nnet-gradient", "nnet-get-preconditioner", "nnet-precondition"}
ALIGNMENTS = "'ark:gunzip -c exp/nnet2_ali/ali.*.gz |'"


@pytest.fixture(scope="module")
def links(tmp_path_factory):
    folder = tmp_path_factory.mktemp("links")
    egsmith("link", folder)
    return folder


@pytest.fixture
def linked(links):
    """Runs a line of bash in the demo, with the links at the front of the PATH."""

    def shell(line, **settings):
        environment = os.environ | {"PATH": f"{links}{os.pathsep}{os.environ['PATH']}"}
        return run(["bash", "-c", line], cwd=DEMO, env=environment, **settings)

    return shell


@pytest.fixture(scope="module")
def examples(kaldi, tmp_path_factory):
    """Kaldi's examples for the demo's network, as a quoted specifier."""
    specifier = shlex.quote(f"ark:{tmp_path_factory.mktemp('egs')}/egs")
    kaldi(
        f"ali-to-pdf exp/nnet2/final.mdl {ALIGNMENTS} ark:- | ali-to-post ark:- ark:- |"
        "nnet-get-egs --left-context=4 --right-context=4 'ark:cat mfcc/raw_mfcc_train.*.ark |"
        " splice-feats --left-context=3 --right-context=3 ark:- ark:- |"
        " transform-feats exp/nnet2/final.mat ark:- ark:- |' ark:- ark:- |"
        f"nnet-subset-egs --n=123 ark:- {specifier}",
        cwd=DEMO,
    )
    return specifier


@pytest.mark.parametrize("name", [name for name in KALDI_COMMANDS if name not in GONE])
def test_every_flag_of_kaldis_program_is_taken(kaldi, name):
    listed = set(re.findall(r"^  (--[\w-]+) +: ", kaldi(f"{name} --help").stderr, re.MULTILINE))
    # With links first on the developer's own PATH, this fails: egsmith would be its own reference.
    assert "--print-args" in listed
    command = program.get_command(click.Context(program), name)
    ours = {flag for parameter in command.params for flag in parameter.opts}
    assert listed - ours == {"--config", "--help"}


@pytest.mark.parametrize(
    "name", [name for name in KALDI_COMMANDS if re.search("copy|shuffle|subset|merge|comb", name)]
)
def test_an_empty_table_of_examples_fails_as_in_kaldi(kaldi, name):
    words = [name, "ark:/dev/null", "ark:/dev/null"]
    ours, theirs = egsmith(*words, check=False), kaldi(shlex.join(words), check=False)
    assert ours.returncode == theirs.returncode == 1


def test_the_last_word_of_a_copys_log_is_the_count(kaldi, linked, examples):
    line = f"nnet-copy-egs {examples} ark:/dev/null 2>&1"
    ours, theirs = linked(line).stdout, kaldi(line).stdout
    assert b"egsmith nnet-copy-egs" in ours
    assert ours.split()[-1] == theirs.split()[-1] == b"123"


def test_a_score_is_found_in_the_log_as_kaldis_is(kaldi, linked, examples):
    """The trainers take the line of one word, and nnet2_dir_info.pl the sentence."""

    def figures(done):
        log = done.stdout.decode()
        (alone,) = (line for line in log.splitlines() if len(line.split()) == 1)
        pattern = r"average probability is (\S+) and accuracy is (\S+) with total weight (\S+)"
        return list(map(float, [alone, *re.search(pattern, log).groups()]))

    line = f"nnet-compute-prob exp/nnet2/final.mdl {examples} 2>&1"
    ours = linked(line)
    assert b"egsmith nnet-compute-prob" in ours.stdout
    assert figures(ours) == pytest.approx(figures(kaldi(line, cwd=DEMO)), rel=1e-4)


def test_kaldi_reads_from_links_inside_its_specifiers(kaldi, linked):
    line = (
        'copy-post "ark,s,cs,bg:ali-to-pdf --print-args=false --verbose=3 exp/nnet2/final.mdl '
        f'{ALIGNMENTS} ark,t,f:- | ali-to-post --print_args -- ark,t,o,p,bg:- ark:- |" ark:-'
    )
    ours = linked(line)
    assert "egsmith ali-to-pdf" in ours.stderr
    assert "egsmith ali-to-post" in ours.stderr
    assert ours.stdout == kaldi(line, cwd=DEMO).stdout


@pytest.mark.parametrize(
    ("line", "status", "start"),
    [
        ("ali-to-pdf exp/nnet2/final.mdl ark:/dev/null ark:-", 0, "egsmith ali-to-pdf: WARNING: "),
        ("ali-to-post ark:absent ark:-", 1, "egsmith ali-to-post: ERROR: absent: "),
        ("ali-to-post --odd=1 ark:- ark:-", 1, "egsmith ali-to-post: ERROR: No such option"),
        ("ali-to-post", 1, "Usage: egsmith ali-to-post"),
    ],
)
def test_faults_have_the_words_that_kaldis_summaries_count(linked, line, status, start):
    done = linked(line, check=False)
    assert (done.returncode, done.stdout) == (status, b"")
    assert done.stderr.startswith(start)


def test_a_reader_that_stops_early_ends_it_as_it_does_kaldis(kaldi, linked):
    line = f"ali-to-post {ALIGNMENTS} ark,t:- | head -n 1; echo ${{PIPESTATUS[0]}}"
    ours = linked(line)
    assert ours.stdout == kaldi(line, cwd=DEMO).stdout
    assert ours.stdout.endswith(b"\n141\n")
    assert ours.stderr == ""


def test_an_output_command_that_stops_early_is_an_error(linked):
    done = linked(f"ali-to-post {ALIGNMENTS} 'ark,t:| true'", check=False)
    assert done.returncode == 1
    assert "ERROR: | true: cannot be written" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_it_dies_of_a_signal_and_leaves_no_file(links, tmp_path, number):
    with subprocess.Popen(
        [links / "ali-to-post", "ark:-", "ark:out"],
        cwd=tmp_path,
        stdin=subprocess.PIPE,
        # Tests that run in a shell's background inherit an ignored SIGINT.
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        # This is more than a pipe holds, so the program is at work once it is written.
        process.stdin.write(b"utt 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16\n" * 4000)
        process.stdin.flush()
        assert os.listdir(tmp_path)
        process.send_signal(number)
        assert process.wait(120) == -number
    assert os.listdir(tmp_path) == []
