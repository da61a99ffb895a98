"""Writes the lists in docs/supported.md from `to.supported()`. Run it after adding a function."""

import collections
import pathlib
import textwrap

import traceonce as to

PAGE = pathlib.Path(__file__).parents[1] / "docs" / "supported.md"
MARK = "<!-- tools/list_supported.py writes everything below this line. -->\n"


def current_page():
    """The page as it should be."""
    groups = collections.defaultdict(list)
    for name in to.supported():
        owner, _, member = name.rpartition(".")
        # A distribution, or a family of polynomials, is too small for a section of its own.
        for package in ("scipy.stats", "numpy.polynomial"):
            if owner.startswith(f"{package}."):
                owner, member = package, name.removeprefix(f"{package}.")
        groups[owner].append(f"`{member}`")
    owners = sorted(groups, key=lambda owner: (not owner.startswith("numpy"), owner))
    lists = (
        f"\n## {owner}\n\n{textwrap.fill(', '.join(groups[owner]), 110)}\n" for owner in owners
    )
    return PAGE.read_text().partition(MARK)[0] + MARK + "".join(lists)


if __name__ == "__main__":
    PAGE.write_text(current_page())
