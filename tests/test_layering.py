"""Includes point one way, as the table in docs/architecture.md says."""

import re

import pytest

from host import ROOT

TABLE = (ROOT / "docs" / "architecture.md").read_text()
BELOW = {
    folder: row.split(", ") for folder, row in re.findall(r"^\| `src/(\w+)` \|.*\| (.*) \|$", TABLE, re.M)
}
ENTRY_POINTS = ("api", "delegate")  # they define the public functions


def reachable(folder):
    return {folder}.union(*(reachable(x) for x in BELOW[folder] if x in BELOW))


def includes(folder):
    """Each source under the folder, with each header of the project that it names."""
    for path in folder.rglob("*.[ch]"):
        for header in re.findall(r'^#include ["<](.+)[">]', path.read_text(), re.M):
            if any((ROOT / top / header).exists() for top in ("src", "include")) or ".." in header:
                yield path.relative_to(ROOT), header


@pytest.mark.parametrize("folder", sorted(x.name for x in (ROOT / "src").iterdir()))
def test_a_folder_includes_only_those_below_it(folder):
    allowed = reachable(folder) | ({"ablegate.h"} if folder in ENTRY_POINTS else set())
    assert [x for x in includes(ROOT / "src" / folder) if x[1].split("/")[0] not in allowed] == []


def test_the_command_sees_only_the_public_header_and_the_quoting_of_names():
    assert {header for _, header in includes(ROOT / "cli")} == {"ablegate.h", "base/quote.h"}


def test_no_backend_is_seen_from_outside_it():
    for path, header in includes(ROOT / "src"):
        owner = re.match(r"backends/\w+/", header)
        assert not owner or str(path).startswith(f"src/{owner[0]}"), f"{path} includes {header}"
