"""What a file or value that we do not read seems to be, from its first bytes."""

import re

from egsmith.io.reader import quoted

_TOKENS = {
    b"ContextDependency": "a decision tree",
    b"<Topology>": "an HMM topology",
    b"<Nnet3ChainEg>": "a chain-model example",
    b"<Nnet3DiscriminativeEg>": "an nnet3 discriminative example",
    b"<RnnlmExample>": "an RNNLM example",
    b"<Supervision>": "a chain-model supervision",
    b"<DiagGMM>": "a single diagonal GMM, such as a UBM",
    b"<FullGMM>": "a single full-covariance GMM, such as a UBM",
    b"<IvectorExtractor>": "an iVector extractor",
    b"<Plda>": "a PLDA model",
    b"<Nnet>": "an nnet1 network",
    b"<ConstArpaLm>": "a compiled ARPA language model",
    b"FP": "a packed symmetric matrix",
    b"DP": "a packed symmetric matrix",
}
_SIGNATURES = {
    rb"version https://git-lfs": "a Git LFS pointer, in place of the file itself",
    rb"\xd6\xfd\xb2\x7e": "an OpenFst FST, such as a decoding graph",
    rb"RIF[FX]....WAVE": "WAV audio",
    rb"NIST_1A": "SPHERE audio",
    rb"fLaC": "FLAC audio",
    rb"OggS|ID3[\x02-\x04]": "compressed audio",
    rb"\x80[\x02-\x05][\x95}\](cKXN]|\((dp|lp)\d+\n": "a Python pickle",
    rb"\x93NUMPY": "a NumPy array",
    rb"PK\x03\x04": "a zip file, such as an .npz or a PyTorch checkpoint",
    rb"\x89HDF": "an HDF5 file",
    rb"\x89PNG|\xff\xd8\xff": "a picture",
    rb"%PDF-": "a PDF document",
    rb"\x7fELF": "a compiled program",
    rb"\x1f\x8b\x08": "gzip data, in a pipe or compressed twice",
    rb"BZh\d1AY": "bzip2 data",
    rb"\xfd7zXZ": "xz data",
    rb"\x28\xb5\x2f\xfd": "Zstandard data",
    rb".{257}ustar": "a tar file",
    rb"\xff\xfe|\xfe\xff": "UTF-16 text",
    rb"\s*<(?i:!doctype html|html|head|body)\b": "an HTML page",
    rb"\s*<\?xml": "an XML document",
    rb"\s*(\{\s*\"|\[\s*[{\"])": "JSON",
    rb"#!": "a program's source",
    rb"\s*\\data\\": "an ARPA language model",
    rb"<eps>\s+0\s": "a symbol table",
    rb"\s*\d+\t\d+\t\S+\t\S+(\t\S+)?\n\d+[\t\n]": "an FST in text form",
    rb"\s*--[a-z][-\w]*(=|\s|\Z)": "a file of options, such as splice_opts",
    rb"\0+\Z": "only zero bytes, as after a failed write",
}
# Each of these would also parse as a text archive of alignments, all of one frame or none.
_LISTS = {
    rb"\d+(:\d+)+\s*": "a list of numbers, such as silence.csl",
    rb"\S+": "a list with one word a line, such as of utterances",
    rb"\S+[ \t]+-?\d+ *": "a table with one number a key, such as utt2num_frames",
}
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1f]")


def known_format(head: bytes) -> str | None:
    """The name of a file's format, if its first bytes settle that it is no archive."""
    return _signed_format(head) or _list_format(head)


def _signed_format(head: bytes) -> str | None:
    token = re.match(rb"(?:\0B)?\s*(\S+)\s", head)
    if token and token[1] in _TOKENS and (len(token[1]) > 2 or head.startswith(b"\0B")):
        return _TOKENS[token[1]]
    return next((name for p, name in _SIGNATURES.items() if re.match(p, head, re.DOTALL)), None)


def _list_format(head: bytes) -> str | None:
    lines = _whole_lines(head)
    if not lines:
        return None
    if len(lines) == 1 and re.fullmatch(rb"-?\d+\s*", lines[0]):
        return "a single number"
    fitting = (name for p, name in _LISTS.items() if all(re.fullmatch(p, x) for x in lines))
    return next(fitting, None)


def _whole_lines(head: bytes) -> list[bytes]:
    """The lines of text, less a last one that may have been cut short."""
    lines = head.splitlines() if is_text(head) else []
    return lines if head.endswith(b"\n") else lines[:-1] or lines


def is_text(head: bytes) -> bool:
    return not _CONTROL.search(head)


def identify(head: bytes) -> str | None:
    """The name of a format that has a signature, or of a binary Kaldi object."""
    if name := _signed_format(head):
        return name
    if token := re.match(rb"\0B(<\w{1,38}>)", head):
        return f"a Kaldi object that starts with {token[1].decode()}"
    if re.match(rb"\0B(\x04.{4}|\x08.{8})([^\x04]|\Z)", head, re.DOTALL):
        return "a single number"
    if head.startswith(b"\0B"):
        return f"a damaged or unknown Kaldi object, starting {quoted(head[2:14])}"
    return None


def guess(head: bytes) -> str:
    """A noun phrase for any bytes."""
    if name := identify(head) or _list_format(head):
        return name
    if not is_text(head):
        return f"binary data of no known format, starting {quoted(head[:12])}"
    keys = [line.partition(b" ")[0] for line in _whole_lines(head)]
    is_table = len(keys) > 2 and all(keys) and keys == sorted(set(keys))
    what = "a table of words, such as utt2spk or text" if is_table else "plain text"
    first_line = head.strip().partition(b"\n")[0]
    return f"{what}, starting {quoted(first_line)}"
