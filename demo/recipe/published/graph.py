"""The two graphs that Vosk composes as it decodes, and the decoder's settings."""

import shlex
from pathlib import Path

from ..chain import GRAPHS, SUBSAMPLING
from ..lang import LANG
from ..shell import read_lines, read_table, run, write_lines
from . import MODEL
from .lexicon import DISAMBIGUATED_LEXICON, DISAMBIGUATION_IDS, SILENCE_IDS
from .network import NETWORK

FOLDER = f"{MODEL}/graph"


def build() -> None:
    """Write `HCLr.fst`, `Gr.fst`, `disambig_tid.int` and `model.conf`."""
    _compile_transitions_to_words()
    _renumber_grammar()
    write_lines(
        f"{MODEL}/conf/model.conf",
        [
            "--min-active=200",
            "--max-active=3000",
            "--beam=13.0",
            "--lattice-beam=2.0",
            "--acoustic-scale=1.0",
            f"--frame-subsampling-factor={SUBSAMPLING}",
            f"--endpoint.silence-phones={':'.join(map(str, SILENCE_IDS))}",
        ],
    )


def _compile_transitions_to_words() -> None:
    """Write `HCLr.fst`. Its type numbers the words anew, and `tmp/relabel` says how."""
    run(
        f"fstdeterminizestar {DISAMBIGUATED_LEXICON}",
        "fstcomposecontext --context-size=2 --central-position=1"
        f" --read-disambig-syms={DISAMBIGUATION_IDS} tmp/contexts",
        "fstarcsort --sort_type=ilabel > tmp/CL.fst",
    )
    disambiguation = f"{FOLDER}/disambig_tid.int"
    run(
        f"make-h-transducer --disambig-syms-out={disambiguation} tmp/contexts {GRAPHS}/tree"
        f" {NETWORK}",
        "fsttablecompose - tmp/CL.fst",
        "fstdeterminizestar > tmp/HCL.fst",
    )
    # OpenFst loads this type from a folder that is not among its programs' own library paths.
    plugins = Path(run("command -v fstconvert").strip()).resolve().parents[1] / "lib/fst"
    run(
        f"add-self-loops --disambig-syms={disambiguation} --self-loop-scale=1 {NETWORK}"
        " tmp/HCL.fst",
        "fstarcsort --sort_type=olabel",
        f"LD_LIBRARY_PATH={shlex.quote(str(plugins))}:$LD_LIBRARY_PATH fstconvert"
        f" --fst_type=olabel_lookahead --save_relabel_opairs=tmp/relabel > {FOLDER}/HCLr.fst",
    )


def _renumber_grammar() -> None:
    """Write `Gr.fst`, with the words numbered as in `HCLr.fst` and their table inside it."""
    renumbered = {"0": "0"} | dict(line.split() for line in read_lines("tmp/relabel"))
    words = read_table(f"{LANG}/words.txt")
    write_lines("words.txt", (f"{word} {renumbered[old]}" for word, old in words.items()))
    run(
        "fstcompile --acceptor --isymbols=words.txt tmp/G.txt",
        "fstsymbols --isymbols=words.txt --osymbols=words.txt",
        "fstarcsort --sort_type=ilabel",
        f"fstconvert --fst_type=const > {FOLDER}/Gr.fst",
    )
