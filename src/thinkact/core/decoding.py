"""Turning the bytes of a user's file into text."""

from __future__ import annotations

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from itertools import islice
from typing import NamedTuple

# Unicode, and what Windows saves in each language.
_ENCODINGS = ["utf-8", "utf-16", "gb18030", "big5", "cp932", "cp949", "cp874"]
_ENCODINGS += [f"cp{number}" for number in range(1250, 1258)]
# These multiply the library's scores. In a few bytes Chinese can pass for Korean, Spanish for
# Czech and a £ for Thai, and the first of each pair is the likelier.
_WEIGHTS = {"gb18030": 2.5, "cp1252": 1.3, "cp1257": 0.7, "cp874": 0.5}
_NOISE = 0.01  # a score that bytes in no language reach
_CLEAR_LEAD = 1.5  # times the score of the next reading

_LONE_LETTER = re.compile(rb"(?<![0-\xff])[\xe0-\xff](?![0-\xff])")
_WORD = re.compile(rb"[\x80-\xff][0-\xff]*")  # no character goes on past a byte below "0"
_MOST_WORDS = 20_000
_CONTROLS = bytes.maketrans(bytes([*range(9), *range(14, 32)]), b" " * 27)


class Encoding(NamedTuple):
    name: str
    """Python's name for it, such as `utf_8`, `gb18030` (which includes GBK) or `cp1252`."""
    is_sure: bool = True
    """False if the bytes fit no encoding, or read otherwise in one that is nearly as likely."""

    def text(self, data: bytes) -> str:
        return data.decode(self.name, "replace").removeprefix("\ufeff")

    @property
    def doubt(self) -> str:
        """What to tell the text's reader, or "" if the encoding is sure."""
        said = f"The encoding is unclear, and was taken for {self.name}."
        return "" if self.is_sure else f"{said} If words look wrong, save the file as UTF-8."


class Decoded(NamedTuple):
    text: str
    """Without a byte-order mark. Line ends are as they were."""
    encoding: str


def decode(data: bytes) -> Decoded:
    """The text in `data`, and its encoding. Valid UTF-8 is always read as UTF-8.

    This never fails: where no encoding fits, the bytes that are not UTF-8 become U+FFFD.
    Binary data usually comes back with NUL characters in it.
    """
    encoding = find_encoding(data)
    return Decoded(encoding.text(data), encoding.name)


def find_encoding(data: bytes) -> Encoding:
    if not (sample := _sample(data)):
        return Encoding("utf_8")
    from chardet import detect_all

    found = detect_all(
        _LONE_LETTER.sub(b"\xa0", sample),  # or the French word à counts as a Russian one
        ignore_threshold=True,
        include_encodings=_ENCODINGS,
        compat_names=False,
        no_match_encoding=None,
    )
    scores = {e: f["confidence"] * _WEIGHTS.get(e, 1) for f in found if (e := f["encoding"])}
    # Signs such as £ and ° are in no language, and nor is damaged UTF-8.
    default = "utf-8" if "\ufffd" in sample.decode("cp1252", "replace") else "cp1252"
    scores[default] = max(scores.get(default, 0), _NOISE)
    best = max(scores, key=scores.__getitem__)
    # The weights choose a reading, but do not make it any surer.
    plain = {name: score / _WEIGHTS.get(name, 1) for name, score in scores.items()}
    close = (e for s in (scores, plain) for e in s if s[e] * _CLEAR_LEAD >= s[best])
    is_clear = len({sample.decode(name, "replace") for name in close}) == 1
    is_text = scores[best] > _NOISE or not re.search(rb"[\x80-\xff]{2}", sample)
    return Encoding(best.replace("-", "_"), is_clear and is_text)


def _sample(data: bytes) -> bytes:
    """The words that are not ASCII, each once and with the byte on either side of it.

    Given a whole file, the library misses one Chinese comment in a long program, and does not
    take a column of 男 and 女 for Chinese, as it expects more variety in so much text.
    """
    if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        return data[:2]
    words = islice(_WORD.finditer(data), _MOST_WORDS)
    pieces = dict.fromkeys(data[max(word.start() - 1, 0) : word.end() + 1] for word in words)
    sample = b"".join(pieces).translate(_CONTROLS)
    # Without the space, the end of "café" would be taken for UTF-8 that was cut short.
    return sample + b" " if sample and sample[-2:-1].isascii() else sample
