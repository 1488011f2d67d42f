"""The page in Chromium, and the terminal's lines, from made-up facts."""

import dataclasses
import math

import pytest

from egsmith.examples.discriminative.statistics import SplitStatistics
from egsmith.products.precondition.update import PreconditionFacts
from egsmith.report import wording
from egsmith.report.canvas import RED, SHADE
from egsmith.report.facts import ArchiveFacts
from egsmith.report.page import render_page
from egsmith.report.settings import Setting, SettingGroup
from egsmith.report.summary import summary_lines
from egsmith.report.timeline import named_spans
from egsmith.report.usage import Usage
from report_support import discriminative, drawing, product, run_facts

HOSTILE = "\"'></title></svg><script>ran=1</script><img src=x onerror=ran=1>{{7*7}}"
TAGS = "[...document.querySelectorAll('*')].map(e => e.tagName + e.getAttributeNames())"


@pytest.fixture
def show(browser, tmp_path):
    def open_page(given, **settings):
        path = tmp_path / "report.html"
        path.write_text(given if isinstance(given, str) else render_page(given), "utf-8")
        browser.open(path, **settings)
        return browser.evaluate("document.body.innerText")

    return open_page


def facts_naming(text):
    return run_facts(
        output_dir=text,
        version=text,
        products=[product("degs", features=text, skipped={text: 1})],
        discriminative=discriminative(
            drawing=drawing(text[:64]),
            transcript=[text],
            said=[named_spans("Words", [(text, 0, 100)], (0, 100))],
        ),
        settings=[SettingGroup(text, [Setting(text, text, "", True), Setting("k", text, text)])],
        warnings=[text],
        usage=[Usage(text, 1.0, 1.0, 1.0)],
    )


def test_the_browser_would_notice_a_script_or_a_request(browser, show):
    show(f"<p>{HOSTILE}", policy=False)
    assert browser.evaluate("window.ran") == 1
    assert browser.requests()[-1].endswith("/x")


def test_keys_and_paths_stay_text(browser, show):
    show(facts_naming("harmless"))
    harmless = browser.evaluate(TAGS)
    text = show(facts_naming(HOSTILE), policy=False)
    assert browser.evaluate(TAGS) == harmless
    assert browser.evaluate("window.ran") is None
    assert len(browser.requests()) == 1
    assert text.count(HOSTILE) == 12
    assert browser.evaluate("document.title") == f"egsmith report: {HOSTILE}"
    assert browser.each("#utterance text", "e.textContent")[0] == HOSTILE[:64]


def test_control_characters_and_undecodable_bytes_are_spelled_out(show):
    given, spelled = facts_naming("a\x1b\u202e\udcff語"), "a\\x1b\\u202e\\xff語"
    assert show(given).count(spelled) >= 6
    assert summary_lines(given)[-1] == f"report: {spelled}/report.html"


def test_cuts_and_excised_frames_are_drawn_at_their_frames(browser, show):
    show(run_facts())
    left, width = browser.each("#utterance image", "[e.x.baseVal.value, e.width.baseVal.value]")[0]

    def spans(colour):
        edges = "[e.x.baseVal.value, e.width.baseVal.value, e.height.baseVal.value]"
        boxes = browser.each(f"#utterance rect[fill='{colour}']", edges)
        tall = ((x - left, x + w - left) for x, w, height in boxes if height > 12)
        return {tuple(round(100 * edge / width) for edge in box) for box in tall}

    assert spans(SHADE) == {(0, 20), (44, 56), (70, 100)}
    assert spans(RED) == {(30, 30)}


def test_skips_warnings_and_forced_cuts_are_told(show):
    text, lines = show(run_facts()), "\n".join(summary_lines(run_facts()))
    assert "skipped\t8\t8\t8\nno alignment\t6\t6\t6\nempty lattice\t2\t2\t2" in text
    assert "12 warnings\ndegs.split.1: warning: a piece is long" in text
    assert "Forced cuts\t7" in text
    assert "8 skipped (no alignment: 6, empty lattice: 2); see results/skipped.tsv" in lines
    assert "7 forced cuts (a trainer's gradient moves by 6.0e-5)" in lines
    assert "12 warnings in results/logs:\n  degs.split.1: warning: a piece is long" in lines


@pytest.mark.parametrize("unexplained", [1e-3, math.nan])
def test_a_failed_verification_is_never_shown_as_passed(show, unexplained):
    check = dataclasses.replace(discriminative().verification, unexplained=unexplained)
    given = run_facts(discriminative=discriminative(verification=check))
    assert "Verification: failed" in show(given)
    assert any(line.startswith("  NOT verified") for line in summary_lines(given))


def test_only_what_was_made_has_a_section(browser, show):
    only = {"discriminative": None, "precondition": None, "warnings": [], "warning_count": 0}
    show(run_facts(products=[product("egs")], **only))
    sections = browser.each("section", "e.id")
    assert sections == ["products", "utterances", "archives", "labels", "usage"]
    assert browser.each("nav a", "e.hash.slice(1)") == sections[1:]


def test_charts_that_say_nothing_are_left_out(browser, show):
    def charts(archives, **changes):
        listed = [ArchiveFacts(f"degs.{n}.ark", size, 9) for n, size in enumerate(archives)]
        degs = dataclasses.replace(product("degs", **changes), archives=listed)
        lengths = discriminative(piece_lengths=list(map(int, degs.label_weights)), drawing=None)
        show(run_facts(products=[degs], discriminative=lengths))
        return browser.each("svg", "e.closest('section').id")

    assert charts([900, 500], label_weights=[0, 5, 9]) == ["splitting", "archives", "labels"]
    assert charts([900, 890], label_weights=[0, 0, 9]) == []
    assert browser.each("#archives .note", "1")
    assert charts([900], label_weights=[9]) == []
    assert not browser.each("#archives, [href='#archives']", "1")


def test_a_run_that_kept_nothing(browser, show):
    nothing = {"statistics": SplitStatistics(), "piece_lengths": [], "feature_rows": 0}
    text = show(
        run_facts(
            products=[product("degs", archives=0, label_weights=[0.0] * 5)],
            discriminative=discriminative(drawing=None, combine_max_length=None, **nothing),
            precondition=PreconditionFacts(-1.0, -1.0, 0.0, -1.0, 0.0),
            usage=[],
        )
    )
    assert "No archive has an example." in text
    assert "No frame has a label." in text
    assert not browser.seen("Log.entryAdded")


def test_a_large_run_has_a_small_page():
    long = discriminative(drawing=drawing(frames=3000), piece_lengths=[1] * 5000)
    assert len(render_page(run_facts(20_000, 12_000, 500, discriminative=long))) < 500_000


@pytest.mark.parametrize("width", [400, 1200])
def test_long_names_do_not_widen_the_page(browser, show, width):
    show(facts_naming("x" * 300), width=width)
    assert browser.evaluate("document.documentElement.scrollWidth") <= width


def test_rounding_does_not_mislead():
    shares = [wording.percent(part, 10**6) for part in (0, 1, 123_400, 999_999, 10**6)]
    assert shares == ["0%", "under 0.1%", "12.3%", "over 99.9%", "100%"]
    sizes = list(map(wording.file_size, (999, 999_600, 2.5e12)))
    assert sizes == ["999 B", "1 MB", "2.50 TB"]
    assert list(map(wording.duration, (2.04, 150, 7200))) == ["2.0 s", "2.5 min", "2.0 h"]
