import re
import shlex
from pathlib import Path

import pytest
import typer

from wavesearch.cli import _create_app, get_commands

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "REPRODUCE.md", *sorted(ROOT.glob("docs/*.md"))]
MANUAL = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
SHELL_CODE = "".join(re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL))
MAX_WORD_COUNT = 15_000


def test_manual_is_within_word_limit():
    words = [token for token in MANUAL.split() if re.search(r"\w", token)]  # not a table's rules
    assert len(words) <= MAX_WORD_COUNT


@pytest.fixture(scope="module")
def subcommands():
    return typer.main.get_command(_create_app(get_commands())).commands


@pytest.mark.parametrize("line", re.findall(r"^wavesearch (.+)", SHELL_CODE, re.MULTILINE))
def test_documented_command_parses(subcommands, line):
    name, *arguments = shlex.split(line, comments=True)
    assert subcommands[name].make_context(name, arguments).args == []


def test_documented_make_targets_exist():
    makefiles = [ROOT / "Makefile", *ROOT.glob("diagnostics/*.mk")]
    rules = "\n".join(path.read_text(encoding="utf-8") for path in makefiles)
    targets = set(" ".join(re.findall(r"^([\w -]+):(?!=)", rules, re.MULTILINE)).split())
    documented = set(re.findall(r"(?:^|`)make ([a-z][\w-]*)", MANUAL, re.MULTILINE))
    assert "demo" in documented
    assert documented - targets == set()
