"""How often text is read rightly, on samples made from the system's translations (Linux)."""

from __future__ import annotations

import gettext
import math
import random
from collections import Counter
from collections.abc import Iterator

from charset_normalizer import from_bytes

from thinkact.core.decoding import find_encoding

SAVED_AS = {"zh_CN": "gbk", "zh_TW": "cp950", "ja": "cp932", "ko": "cp949", "th": "cp874"}
SAVED_AS |= {"pl": "cp1250", "cs": "cp1250", "ru": "cp1251", "de": "cp1252", "fr": "cp1252"}
SAVED_AS |= {"el": "cp1253", "tr": "cp1254", "he": "cp1255", "ar": "cp1256", "lt": "cp1257"}
CANDIDATES = ["utf_8", "utf_16", "gb18030", *SAVED_AS.values()]
PROGRAM = "def total(prices):\n    return sum(prices)\n" * 600


def texts(language: str, *domains: str) -> list[str]:
    codec = SAVED_AS[language]
    found = (gettext.translation(name, "/usr/share/locale", [language]) for name in domains)
    return [
        text
        for translation in found
        for text in vars(translation)["_catalog"].values()
        if not (text.isascii() or {*text} & {*"\n%_"})
        and text.encode(codec, "replace").decode(codec) == text
    ]


def samples(language: str) -> Iterator[tuple[str, str]]:
    names, lines = texts(language, "iso_3166-1"), texts(language, "gtk30", "glib20")
    pick = random.Random(0).choice
    for _ in range(50):
        yield "one name", pick(names)
        for rows in (3, 20):
            yield (
                f"{rows} rows",
                "name,n\r\n" + "".join(f"{pick(names)},5\r\n" for _ in range(rows)),
            )
        yield "15 lines", "\n".join(pick(lines) for _ in range(15))
        yield "one comment", f"{PROGRAM}# {pick(lines)}\n"


def main() -> None:
    counts: dict[tuple[str, str], Counter[str]] = {}
    for language, codec in SAVED_AS.items():
        for kind, text in samples(language):
            data = text.encode(codec)
            ours = find_encoding(data)
            peer = from_bytes(data, cp_isolation=CANDIDATES, threshold=math.inf).best()
            outcome = "right" if ours.text(data) == text else "silent" if ours.is_sure else "named"
            count = counts.setdefault(("GBK" if codec == "gbk" else "others", kind), Counter())
            count.update(["all", outcome, *["charset-normalizer right"] * (str(peer) == text)])
            count["right but doubted"] += outcome == "right" and not ours.is_sure
    for key, count in counts.items():
        print(*key, dict(count))


if __name__ == "__main__":
    main()
