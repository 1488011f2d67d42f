"""The demo's report, as Chromium shows it, against the files that the run left and Kaldi."""

import json
import re

import numpy as np
import pytest

from egsmith.examples.chain.codec import CHAIN_EXAMPLE
from egsmith.examples.discriminative.codec import DISCRIMINATIVE_EXAMPLE
from egsmith.examples.frames.example import FRAME_EXAMPLE
from egsmith.examples.nnet3.codec import NNET3_EXAMPLE
from egsmith.io.tables import read_archive
from egsmith.report.wording import file_size
from experiments import DEMO_CONFIG, SECTIONS
from report_support import rows_of, summary_of
from support import DEMO

PRODUCTS = {
    "degs": DISCRIMINATIVE_EXAMPLE,
    "egs": FRAME_EXAMPLE,
    "nnet3_egs": NNET3_EXAMPLE,
    "cegs": CHAIN_EXAMPLE,
}
ALIGNMENTS = "'ark:gunzip -c exp/nnet2_ali/ali.?.gz |'"


@pytest.fixture
def page(browser, demo_output):
    browser.open(demo_output / "report.html")
    return browser


@pytest.fixture(scope="module")
def counts(demo_output):
    """The examples in each archive of each product, by reading them."""
    return {
        name: [sum(1 for _ in read_archive(path, codec)) for path in archives(demo_output, name)]
        for name, codec in PRODUCTS.items()
    }


def archives(output, name):
    return sorted((output / name).glob(f"{name.removeprefix('nnet3_')}.*.ark"))


def table(page, section):
    """A section's rows, by their first cell."""
    rows = page.each(f"#{section} tr", "[...e.cells].map(cell => cell.innerText)")
    return {first: [cell for cell in rest if cell] for first, *rest in rows}


def notes(page, section):
    return dict(zip(PRODUCTS, page.each(f"#{section} .note", "e.innerText"), strict=True))


def number(text):
    return float(text.split()[0].rstrip("%").replace(",", ""))


def test_it_is_whole_without_any_other_file(page, demo_output):
    assert page.requests() == [(demo_output / "report.html").as_uri()]
    assert not page.seen("Log.entryAdded")
    assert not page.each("script", "1")
    assert " ".join(page.each("section", "e.id")) == (
        "products training utterance splitting verification chain preconditioning settings "
        "utterances archives labels usage"
    )
    drawn = page.each("svg", "e.getBoundingClientRect().height > 100 && e.closest('section').id")
    assert [each for each in drawn if each != "archives"] == [
        *("utterance", "splitting", "chain"),
        *["labels"] * 4,
    ]
    decoded = "{const i = new Image(); i.src = e.href.baseVal; await i.decode(); return i.height}"
    assert page.each("#utterance image", decoded) == [20]


def test_what_was_made(page, demo_output, counts):
    rows, balance = table(page, "products"), notes(page, "archives")
    lines = (demo_output / "work/summary.txt").read_text().splitlines()
    assert page.each("header code", "e.innerText") == [str(demo_output.resolve())]
    assert lines[-1] == f"report: {demo_output.resolve()}/report.html"
    for name, each in counts.items():
        sizes = [path.stat().st_size for path in archives(demo_output, name)]
        files = [path for path in (demo_output / name).rglob("*") if path.is_file()]
        size, total = file_size(sum(sizes)), file_size(sum(path.stat().st_size for path in files))
        first = summary_of(archives(demo_output, name)[0])
        context = f"{first['left_context']['max']} and {first['right_context']['max']}"
        assert rows[f"{name}/"][1:] == [context, f"{sum(each):,}", str(len(each)), size, total]
        told = f"/{name}: {sum(each):,} examples in {len(each)} archives, {size} ({total} with"
        assert any(told in line for line in lines)
        assert f"Examples in an archive: {min(each):,}" in balance[name]
        assert f"The largest is {max(sizes) / np.mean(sizes):.2f} times" in balance[name]


def test_utterances(page, demo_output):
    lengths = np.loadtxt(DEMO / "data/train/utt2num_frames", int, usecols=1)
    held_out = [
        len((demo_output / n / "valid_uttlist").read_text().split()) for n in [*PRODUCTS][1:]
    ]
    rows = table(page, "utterances")
    assert rows["Utterances used"] == [str(len(lengths))] * 4
    assert rows["Utterances skipped"] == ["0"] * 4
    assert rows["Frames of the utterances used"] == [f"{lengths.sum():,}"] * 4
    assert list(map(int, rows["held out for validation"])) == [0, *held_out]


def test_splitting_is_close_to_what_kaldi_logs(page, kaldi, tmp_path):
    log = kaldi(
        "nnet-get-egs-discriminative exp/nnet2/final.mdl scp:data/train/feats.scp "
        f"{ALIGNMENTS} 'ark:gunzip -c exp/denlats/lat.?.gz |' ark,scp:{tmp_path}/a,{tmp_path}/s",
        cwd=DEMO,
    ).stderr
    rows = table(page, "splitting")
    needed, split, excised = map(float, re.findall(r"([\d.]+)%", log))
    longest = re.search(r"Longest lattice had (\d+)\D+(\d+)\D+(\d+)", log).groups()
    shares = [rows[name][1] for name in ("Needed by sMBR", "After splitting", "After excising")]
    # Our pieces are not exactly Kaldi's.
    assert list(map(number, shares)) == pytest.approx([needed, split, excised], abs=0.15)
    assert tuple(rows[n][2] for n in ("Input", "After splitting", "After excising")) == longest
    lengths = [eg.num_frames for _, eg in read_archive(tmp_path / "a", DISCRIMINATIVE_EXAMPLE)]
    assert number(rows["Kept, for having a needed frame"][0]) == pytest.approx(len(lengths), 0.01)
    assert number(rows["After excising"][0]) == pytest.approx(sum(lengths), 0.005)
    note = page.each("#splitting .note", "e.innerText")[0]
    told = re.fullmatch(r"Median (\d+) frames, 90th percentile (\d+), longest (\d+).", note)
    quantiles = np.quantile(lengths, [0.5, 0.9, 1]).tolist()
    assert list(map(int, told.groups())) == pytest.approx(quantiles, abs=2)


def test_packing(page, demo_output):
    read = (read_archive(path, DISCRIMINATIVE_EXAMPLE) for path in archives(demo_output, "degs"))
    mean = np.mean([len(example.features) for records in read for _, example in records])
    rows = table(page, "packing")
    assert rows["Feature rows in an example"] == [f"{mean:.1f}"]
    assert rows["Filled, of 512 rows"] == [f"{mean / 512:.1%}"]


def test_chain(page, demo_output, counts):
    rows = table(page, "chain")
    shares = [cells for name, cells in rows.items() if len(cells) == 2 and name[:2] in ("In", "He")]
    assert sum(number(frames) for frames, _ in shares) == 43_180
    assert number(rows["Read back from the archives"][0]) == sum(counts["cegs"])
    valid = read_archive(demo_output / "cegs/valid_diagnostic.cegs", CHAIN_EXAMPLE)
    assert number(rows["In valid_diagnostic.cegs"][0]) == len(list(valid))
    assert len(page.each("#chain image", "1")) == 2


def drawn_phones(page, section):
    """The drawing's key, and each phone in it with its frames from the start of the features."""
    shapes = f"#{section} rect[fill='#dbe7f5']"
    boxes = page.each(
        shapes, "[e.nextSibling.textContent, e.x.baseVal.value, e.width.baseVal.value]"
    )
    picture = """{const i = new Image(); i.src = e.href.baseVal; await i.decode();
        return [e.x.baseVal.value, e.width.baseVal.value / i.width]}"""
    left, frame = page.each(f"#{section} image", picture)[0]
    spans = [(name, *(round((at - left) / frame) for at in (x, x + w))) for name, x, w in boxes]
    return page.each(f"#{section} text", "e.textContent")[0], spans


def kaldis_phones(done, key):
    """From the output of `ali-to-phones --write-lengths`: each name, first frame and end."""
    names = dict(line.split()[::-1] for line in (DEMO / "data/lang/phones.txt").open())
    line = re.search(f"^{key} (.*)", done.stdout.decode(), re.MULTILINE)[1]
    phones, lengths = zip(*map(str.split, line.split(";")), strict=True)
    ends = np.cumsum(list(map(int, lengths))).tolist()
    return list(zip(map(names.get, phones), [0, *ends], ends, strict=False))


def test_the_utterance_has_kaldis_phones_and_its_transcript(page, kaldi):
    key, spans = drawn_phones(page, "utterance")
    done = kaldi(
        f"ali-to-phones --write-lengths exp/nnet2/final.mdl {ALIGNMENTS} ark,t:-", cwd=DEMO
    )
    assert spans == kaldis_phones(done, key)
    (said,) = page.each("#utterance q", "e.innerText")
    assert f"{key} {said}\n" in (DEMO / "data/train/text").read_text()


def test_the_chunk_has_the_phones_of_kaldis_best_path(page, kaldi):
    key, spans = drawn_phones(page, "chain")
    utterance, _, start = key.rpartition("-")
    done = kaldi(
        "lattice-best-path --acoustic-scale=0.1 'ark:gunzip -c exp/tri_lats/lat.?.gz |' "
        "ark:/dev/null ark:- | ali-to-phones --write-lengths exp/tri_lats/final.mdl ark:- ark,t:-",
        cwd=DEMO,
    )
    first, length = int(start) - DEMO_CONFIG["chain"]["left-context"], spans[-1][2]
    expected = [
        (name, max(begin - first, 0), min(end - first, length))
        for name, begin, end in kaldis_phones(done, utterance)
        if end > first and begin < first + length
    ]
    assert len(spans) > 3
    assert spans == expected


def test_each_section_has_its_settings(page):
    groups = dict(page.each("#settings h3", "[e.innerText, e.parentNode.innerText]"))
    assert [*groups] == [*SECTIONS, "inputs and seed"]
    assert "frames-per-iter: 15000\tdefault 400000" in groups["chain"]
    assert "left-tolerance: 5" in groups["chain"].partition("As by default")[2]
    assert "chain-tree: exp/chain_tree" in groups["inputs and seed"]
    assert not page.each("#settings .tag", "1")


def test_labels_are_those_of_the_training_alignments(page, kaldi, demo_output):
    pdfs = rows_of(kaldi(f"ali-to-pdf exp/nnet2/final.mdl {ALIGNMENTS} ark,t:-", cwd=DEMO))
    held_out = (demo_output / "egs/valid_uttlist").read_text().split()
    frames = np.concatenate([labels for key, labels in pdfs.items() if key not in held_out])
    shares = np.bincount(frames) / len(frames)
    assert notes(page, "labels")["egs"] == (
        f"160 pdfs, 0 with no frame. The commonest, pdf {shares.argmax()}, has "
        f"{shares.max():.1%}. Perplexity {np.prod(shares**-shares):.1f}."
    )


def test_verification(page, demo_output):
    found = json.loads((demo_output / "work/degs/verification.json").read_text())
    rows = table(page, "verification")
    assert page.each("#verification h2", "e.innerText") == ["Verification: passed"]
    for row, name in {
        "Archives against unsplit lattices": "total",
        "from compressing the features": "compression",
        "from forced cuts": "forced_cuts",
        "unexplained (the limit is 1.0e-5)": "unexplained",
        "Numerator weight": "numerator_weight",
    }.items():
        assert number(rows[row][0]) == pytest.approx(found[name], rel=0.05, abs=0)


def test_preconditioning_is_what_kaldi_measures(page, kaldi, demo_output):
    rows = table(page, "preconditioning")
    for model, shown in (
        (DEMO / "exp/nnet2/final.mdl", rows["As given"][0]),
        (demo_output / "precondition/final.mdl", rows["After the best preconditioned step"][1]),
    ):
        done = kaldi(f"nnet-compute-prob {model} ark:{demo_output}/egs/valid_diagnostic.egs")
        assert float(shown) == pytest.approx(float(done.stdout), abs=1e-4)


def test_every_job_but_the_report_has_its_time_and_memory(page, demo_output):
    rows = table(page, "usage")
    logs = [path.stem for path in (demo_output / "logs").glob("*.*.log")]
    assert sum(int(cells[0]) for step, cells in rows.items() if step != "Step") == len(logs)
    jobs = [json.loads(p.read_text()) for p in demo_output.glob("work/usage/degs.split.*.json")]
    longest, peak = (max(job[name] for job in jobs) for name in ("wall_seconds", "peak_mb"))
    cpu = sum(job["cpu_seconds"] for job in jobs)
    assert rows["degs.split"] == ["2", f"{longest:.1f} s", f"{peak:,.0f} MB", f"{cpu:.1f} s"]


@pytest.mark.parametrize("name", PRODUCTS)
def test_inspect_counts_the_examples_of_our_archives(demo_output, counts, name):
    assert [summary_of(path)["count"] for path in archives(demo_output, name)] == counts[name]


def test_inspect_tells_a_preconditioner_from_a_model(demo_output):
    folder = demo_output / "precondition"
    assert summary_of(folder / "preconditioner.mdl")["kind"] == "nnet2 preconditioner"
    assert summary_of(folder / "final.mdl")["kind"] == "nnet2 model"
