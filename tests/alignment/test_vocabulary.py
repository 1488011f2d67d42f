"""Finding a model's words in transcripts as people type them."""

import unicodedata

import pytest

from decoding_graphs import WITH_ALL_TYPES
from egsmith.alignment.vocabulary import Vocabulary
from egsmith.errors import DataError

ENTRIES = """<eps> !SIL [noise] <unk> a a. a.m. and am at&t café com don't e email example five
    hello homme in john l' law mail mother new_york noise one or polish Polish real s 's say 'tis
    straße twenty u us US well-known world 3 5 50 % laughter McCoy 한국 #0 #1 <s> </s>"""
UNKNOWN = """50% $5 & 5+5 3.5 3,5 3-5 3:50 -5 .5 7 #5 @john and/or example.com [laughter] <laughter>
    [say-hello] cafe <eps> #0 #1 <s> </s>"""


def vocabulary_of(entries):
    return Vocabulary({word: label for label, word in enumerate(entries.split())})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Hello, WORLD!", "hello world"),
        ('"Hello..." (world?) \N{LEFT-POINTING DOUBLE ANGLE QUOTATION MARK}a;', "hello world a"),
        ("hello\N{NO-BREAK SPACE}world\t\r\n", "hello world"),
        ("\ufeffhel\N{SOFT HYPHEN}lo\N{ZERO WIDTH SPACE}world \u200e", "hello world"),
        ("hel\N{ZERO WIDTH SPACE}lo", "hello"),
        ("hello - world \N{EM DASH} a -- \N{HORIZONTAL ELLIPSIS}", "hello world a"),
        ("hello,world hello--world hello.World", "hello world " * 3),
        ("Don\N{RIGHT SINGLE QUOTATION MARK}t don`t 'don't' don\N{ACUTE ACCENT}t", "don't " * 4),
        ("\N{LEFT SINGLE QUOTATION MARK}Tis, 'say'", "'tis say"),
        ("Twenty-one mother\N{NON-BREAKING HYPHEN}in-law", "twenty one mother in law"),
        ("Well\N{EN DASH}known\N{EM DASH}real", "well-known real"),
        ("e-mail Mc-Coy", "e mail McCoy"),
        ("[noise] ([NOISE]). noise <UNK> !SIL", "[noise] [noise] noise <unk> !SIL"),
        ('a.m. "A.M.," am. a. a, U.S.', "a.m. a.m. am a. a u s"),
        ("AT&T % 50, New_York", "at&t % 50 new_york"),
        (unicodedata.normalize("NFD", "CAFÉ 한국."), "café 한국"),
        ("\N{FULLWIDTH LATIN CAPITAL LETTER A}m \N{LATIN SMALL LIGATURE FI}ve", "am five"),
        ("STRASSE mccoy", "straße McCoy"),
        ("polish Polish, US us. Us", "polish Polish US us us"),
        ("L'homme John's", "l' homme john 's"),
        ("", ""),
    ],
)
def test_typing_does_not_matter(text, expected):
    vocabulary = vocabulary_of(ENTRIES)
    parsed = vocabulary.parse(text)
    assert (parsed.spellings, parsed.unknown) == (expected.split(), [])
    assert parsed.words == [ENTRIES.split().index(word) for word in expected.split()]
    assert [vocabulary.labels[spelling] for spelling in parsed.spellings] == parsed.words


@pytest.mark.parametrize("word", UNKNOWN.split())
def test_nothing_that_may_be_spoken_vanishes_or_becomes_another_word(word):
    parsed = vocabulary_of(ENTRIES).parse(f"a {word},")
    assert (parsed.spellings, parsed.unknown, len(parsed.words)) == (["a", word], [word], 1)


def test_entries_that_differ_only_in_case_are_not_guessed_at():
    assert vocabulary_of(ENTRIES).parse("POLISH MCCOY").unknown == ["POLISH"]


@pytest.mark.parametrize(
    ("entries", "expected"),
    [("<eps> one two", "zebra"), ("<eps> ONE TWO", "ZEBRA"), ("<eps> one Two Three", "Zebra")],
)
def test_an_unknown_word_is_cleaned_and_has_the_usual_case(entries, expected):
    parsed = vocabulary_of(entries).parse('"Zebra!" one-Zebra')
    assert parsed.unknown == [expected] * 2
    assert parsed.spellings == [expected, entries.split()[1], expected]


def test_turkish_has_two_letters_i():
    dotless = "k\N{LATIN SMALL LETTER DOTLESS I}r"
    parsed = vocabulary_of(f"<eps> kir {dotless} istanbul").parse("KIR KİR İstanbul")
    assert parsed.spellings == [dotless, "kir", "istanbul"]


def test_entries_in_another_unicode_form_are_found():
    entry = unicodedata.normalize("NFD", "l\N{RIGHT SINGLE QUOTATION MARK}été")
    assert vocabulary_of(f"<eps> {entry}").parse("L'été").spellings == [entry]


@pytest.fixture
def files(kaldi, tmp_path):
    (tmp_path / "inner").write_text("<eps> 0\ninner 1\nother 2\n")
    (tmp_path / "words.txt").write_bytes(b"\xef\xbb\xbf<eps> 0\r\nouter\t1\r\nspare 2")
    kaldi(
        f"set -e; {WITH_ALL_TYPES} printf '0 0 1 1\n0\n' | fstcompile > bare; "
        "fstsymbols --osymbols=inner bare named; printf '0 0 9 1\n0\n' | fstcompile > relabelled",
        cwd=tmp_path,
    )
    return tmp_path


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("graph", "grammar", "expected"),
    [
        ("named", None, {"inner": 1, "other": 2}),
        ("bare", "named", {"inner": 1, "other": 2}),
        ("bare", None, {"outer": 1, "spare": 2}),
        ("named", "bare", {"outer": 1, "spare": 2}),
        ("bare", "relabelled", {"outer": 9}),
    ],
)
def test_the_table_is_the_one_that_vosk_takes(files, graph, grammar, expected):
    read = Vocabulary.read(files / graph, grammar and files / grammar, files / "words.txt")
    assert read.labels == expected


@pytest.mark.kernels
def test_a_missing_or_unsound_table_is_named(files):
    with pytest.raises(DataError, match="bare: has no table of words"):
        Vocabulary.read(files / "bare", None, None)
    for text, message in [("<eps> 0\n#0 1\n", "has no words"), ("a 1\nb\n", "line 2 is not a")]:
        (files / "words.txt").write_text(text)
        with pytest.raises(DataError, match=rf"words\.txt: {message}"):
            Vocabulary.read(files / "bare", None, files / "words.txt")
