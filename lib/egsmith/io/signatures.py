"""Names for data that are no table value that egsmith reads, from their first bytes."""

import re

FST_MAGIC = b"\xd6\xfd\xb2\x7e"

_TOKENS = {
    b"<TransitionModel>": "an acoustic model",
    b"ContextDependency": "a decision tree",
    b"<Topology>": "an HMM topology",
    b"<RnnlmExample>": "an RNNLM example",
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
    FST_MAGIC: "an OpenFst FST, such as a decoding graph",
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
    rb"\0{8,}\Z": "only zero bytes, as after a failed write",
}
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1f]")


def is_text(head: bytes) -> bool:
    return not _CONTROL.search(head)


def signed_format(head: bytes) -> str | None:
    """A noun phrase for a format that starts with a token or a signature of its own."""
    token = re.match(rb"(?:\0B)?\s*(\S+)\s", head)
    if token and token[1] in _TOKENS and (len(token[1]) > 2 or head.startswith(b"\0B")):
        return _TOKENS[token[1]]
    return next((name for p, name in _SIGNATURES.items() if re.match(p, head, re.DOTALL)), None)
