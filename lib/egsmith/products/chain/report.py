"""What the report says of the losses, the graphs and the verification."""

import dataclasses
from collections.abc import Callable
from importlib import resources
from pathlib import Path

from egsmith.examples.chain.options import PhoneLmOptions
from egsmith.fst.codec import FST
from egsmith.io.codec import read_object
from egsmith.products.chain.account import Account, describe_advice, describe_padding
from egsmith.products.chain.e2e.graphs import WordCounts
from egsmith.products.chain.options import FILES, Chain
from egsmith.products.chain.sample import Sample
from egsmith.products.chain.verify import Verification
from egsmith.report.facts import CorpusFacts, ProductFacts, ProductReport, Tile
from egsmith.report.page import render
from egsmith.report.wording import counted, percent
from egsmith.shards.skips import read_skips
from egsmith.shards.stored import load_document
from egsmith.steps.report import corpus_facts, shuffled_report


def gather(
    widths: str,
    is_constrained: bool,
    draw_sample: Callable[[Path], Sample],
    jobs: int,
) -> ProductReport:
    account = load_document(FILES.account, Account)
    check = load_document(FILES.verification, Verification)
    title = f"{'Chain' if is_constrained else 'Unconstrained chain'} (LF-MMI) examples"
    padding = account.padding
    title = "End-to-end chain (LF-MMI) examples" if padding else title
    words = load_document(FILES.word_counts, WordCounts) if padding else None
    usual = shuffled_report(FILES, title, jobs)
    assert usual.facts is not None
    product = _completed(usual.facts, account, check)
    frames = account.frames
    html = render(
        (resources.files(__package__) / "report.html").read_text("utf-8"),
        account=account,
        check=check,
        widths=widths,
        words=words,
        denominator=read_object(FILES.denominator, FST),
        sample=draw_sample(Path(product.archives[0].name)),
    )
    kept = percent(frames.usable - frames.lost, frames.usable)
    tiles = [Tile(kept, "of frames kept in chain examples")]
    if padding:
        tiles.append(
            Tile(percent(sum(padding.added), padding.frames), "of their frames is padding")
        )
    return dataclasses.replace(
        usual,
        facts=product,
        lines=_lines(account, check),
        tiles=tiles,
        html=html,
        links={"chain": "Chain"},
        later_skips=read_skips(FILES.later_skips),
    )


def idle_keys(options: Chain, *, estimates_phone_lm: bool, has_archives: bool) -> list[str]:
    keys = Chain.lattice_keys() if options.e2e else ["num-lengths"]
    if options.lattice_prune_beam is None:
        keys.append("acwt")
    if not options.online_cmvn:
        keys.append("global-cmvn-stats")
    if not estimates_phone_lm:
        keys += PhoneLmOptions().to_mapping()
    if not has_archives:
        keys += [options.archive_quota().key, *(quota.key for quota in options.subset_quotas())]
        keys += ["compress", "generate-egs-scp"]
    return keys


def _completed(product: ProductFacts, account: Account, check: Verification) -> ProductFacts:
    """An utterance is known to have no supervision only after the selection."""
    return dataclasses.replace(
        product,
        utterances=product.utterances - sum(account.unsupervised.values()),
        frames=product.frames - account.frames.unsupervised,
        skipped=product.skipped | account.unsupervised,
        lost_frames=account.frames.gaps,
        label_weights=check.label_weights,
        labels_note="one path of each chunk",
        corpora=chunk_corpora(account),
    )


def chunk_corpora(account: Account) -> list[CorpusFacts]:
    """Those of any named corpora. They need no archives."""

    def completed(facts: CorpusFacts) -> CorpusFacts:
        own = account.corpora[facts.name]
        return dataclasses.replace(
            facts,
            utterances=facts.utterances - sum(own.unsupervised.values()),
            frames=facts.frames - own.frames.unsupervised,
            skipped=facts.skipped | own.unsupervised,
            examples=own.examples,
            training_frames=own.frames.trained,
            lost_frames=own.frames.lost,
        )

    return list(map(completed, corpus_facts(FILES, [0] * len(account.corpora))))


def _lines(account: Account, check: Verification) -> list[str]:
    lines = [f"lost: {account.frames.describe()}"]
    if account.padding:
        lines.append(f"padding: {describe_padding(account.padding)}")
    if dropped := account.dropped_chunks:
        reasons = ", ".join(f"{reason}: {count:,}" for reason, count in dropped.items())
        lines.append(
            f"dropped: {sum(dropped.values()):,} of {counted(account.chunks, 'chunk')} ({reasons})"
        )
    lines += [describe_advice(advice, account.frames) for advice in account.advice[:1]]
    if any(each.weight != 1 for each in chunk_corpora(account)):
        lines.append("weights: a trainer ignores them with --chain.apply-deriv-weights false")
    lines.append(
        f"verified: every frame is accounted for, every graph fits its chunk, and none of "
        f"{counted(check.sampled, 'sampled numerator')} passes the denominator"
    )
    return lines
