"""The keys of a section whose features are the stored ones after CMVN. No Numba here."""

from dataclasses import dataclass
from typing import NamedTuple

from egsmith.corpus.feature_flags import Flags
from egsmith.corpus.online_spec import MARKER_FILE, STATS_FILE
from egsmith.options import Options, option


class CmvnChoice(NamedTuple):
    """What `planning.cmvn_pipeline` makes a pipeline from."""

    flags: Flags
    is_online: bool


@dataclass(frozen=True, kw_only=True)
class CmvnKeys(Options):
    cmvn_opts: str = option(
        "", "Flags of `apply-cmvn`, or of `apply-cmvn-online`: the only step of these features."
    )
    online_cmvn: bool = option(
        False, "Normalize each frame by what came before it, as `apply-cmvn-online` does."
    )

    def cmvn_choice(self, section: str) -> CmvnChoice:
        return CmvnChoice(Flags(self.cmvn_opts, f"{section}: cmvn-opts"), self.online_cmvn)

    def cmvn_results(self) -> list[str]:
        """The files that the product's directory gains, beside `cmvn_opts`."""
        return [MARKER_FILE, STATS_FILE] if self.online_cmvn else []
