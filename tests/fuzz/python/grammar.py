"""Reads `grammar.txt`, whose head describes it."""

import re
import textwrap
from pathlib import Path

_HEADING = re.compile(r"^\[(.+)\]$", re.MULTILINE)
_RULE = re.compile(r"^(\w[\w ]*):(?: (.+)|((?:\n    .*)+))", re.MULTILINE)


def _rules(text):
    rules = {}
    for hole, line, block in _RULE.findall(text):
        forms = line.split(" ; ") if line else [textwrap.dedent(block).strip()]
        rules.setdefault(hole, []).extend(forms)
    return rules


_, *_parts = _HEADING.split(Path(__file__).with_suffix(".txt").read_text("utf-8"))
_SECTIONS = dict(zip(_parts[::2], _parts[1::2], strict=True))
TOPICS = {heading.split()[0]: _rules(text) for heading, text in _SECTIONS.items()}
"""The forms of each hole, by topic."""
CORE = TOPICS.pop("core")
COMPILABLE = [name for name in TOPICS if name in _SECTIONS]


def declared(keyword):
    """The holes such as `local total`, in order, each with the names that it binds."""
    holes = (hole.split() for rules in (CORE, *TOPICS.values()) for hole in rules)
    return {" ".join(words): set(words[1:]) for words in holes if words[0] == keyword}
