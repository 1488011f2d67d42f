"""What the report says of the lost frames and of the gradient."""

import dataclasses
from importlib import resources

from egsmith.lattice.options import CriterionOptions
from egsmith.products.discriminative.nnet3.account import Account
from egsmith.products.discriminative.nnet3.verify import Verification
from egsmith.products.discriminative.options import CRITERIA
from egsmith.products.discriminative.options import NNET3_FILES as FILES
from egsmith.report.facts import ProductReport, Tile
from egsmith.report.page import render
from egsmith.report.wording import counted, percent, small
from egsmith.shards.skips import count_reasons, read_skips
from egsmith.shards.stored import load_document
from egsmith.steps.report import shuffled_report


def gather(criterion: CriterionOptions, jobs: int) -> ProductReport:
    account = load_document(FILES.account, Account)
    check = load_document(FILES.verification, Verification)
    frames, gradients, name = account.frames, check.gradients, CRITERIA[criterion.criterion]
    usual = shuffled_report(FILES, "nnet3 discriminative examples", jobs)
    assert usual.facts is not None
    # An utterance is known to be uncuttable only after the selection.
    uncut = read_skips(FILES.later_skips)
    facts = dataclasses.replace(
        usual.facts,
        utterances=usual.facts.utterances - len(uncut),
        frames=usual.facts.frames - frames.unsupervised,
        skipped=usual.facts.skipped | count_reasons(uncut),
        lost_frames=frames.gaps,
    )
    lines = [
        f"lost: {frames.describe()}",
        f"verified: every frame is accounted for, and the chunks of "
        f"{counted(gradients.utterances, 'sampled utterance')} have their lattices' posteriors",
        f"the cuts move the {name} gradient by {small(gradients.movement)} of its size",
    ]
    if gradients.lumped_frames:
        lines[-1] += (
            f", and by more in training: {percent(gradients.lumped_frames, gradients.frames)} of "
            "the frames are in lattices without an acoustic cost for each frame"
        )
    template = (resources.files(__package__) / "report.html").read_text("utf-8")
    scale = criterion.acoustic_scale
    return dataclasses.replace(
        usual,
        facts=facts,
        lines=lines,
        tiles=[
            Tile(percent(frames.usable - frames.lost, frames.usable), f"of frames kept for {name}"),
            Tile(small(gradients.movement), f"of the {name} gradient moved by the cuts"),
        ],
        html=render(template, account=account, check=check, criterion=name, scale=scale),
        links={"discriminative": "Discriminative"},
        later_skips=uncut,
    )
