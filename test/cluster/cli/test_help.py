"""The command explains itself."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, cistern

ROOT = Path(__file__).parents[3]


def commands():
    return re.findall(r"^  ([a-z]+)  ", cistern("--help").stdout, re.MULTILINE)


def options(*command):
    return re.findall(r"^  (--[a-z-]+)", cistern(*command, "--help").stdout, re.MULTILINE)


def test_the_reference_is_the_help_of_every_command():
    shown = re.findall(r"```text\n(.*?)```", (ROOT / "docs/reference.md").read_text(), re.DOTALL)
    assert shown == [cistern(*command, "--help").stdout for command in [(), *zip(commands())]]
    assert cistern("help", "run").stdout in shown


def test_every_command_has_examples_and_they_use_only_its_options():
    for command in commands():
        examples = cistern(command, "--help").stdout.split("Examples:\n")[1]
        uses = re.findall(rf"cistern {command}\b(.*?)(?: -- |\)| \||$)", examples, re.MULTILINE)
        assert uses
        assert {word for use in uses for word in shlex.split(use) if word.startswith("--")} <= set(options(command))


def test_the_versions_agree():
    version = re.fullmatch(r"cistern (\d+\.\d+\.\d+)\n", cistern("--version").stdout)[1]
    assert f'version: "{version}"' in (ROOT / "tools/conda/recipe.yaml").read_text()


@pytest.mark.parametrize(
    ("words", "meant"),
    [
        (["stauts", "x"], "status"),
        (["Mount"], "mount"),
        (["mount", "--cahce", "c", "a", "b"], "--cache"),
        (["mount", "a", "b", "--jobdir=c"], "--job-dir"),
        (["run", "-in-place", "a", "--", "true"], "--in-place"),
        (["run", "--in_place", "a", "--", "true"], "--in-place"),
        (["status", "x", "--jsno"], "--json"),
        (["--verison"], "--version"),
        (["status", "x", "--frobnicate"], None),
    ],
)
def test_a_slip_gets_a_suggestion(words, meant):
    result = cistern(*words, check=False)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert re.findall(r"did you mean (\S+)\?", result.stderr) == ([meant] if meant else [])


@pytest.mark.parametrize(
    ("words", "variables", "message"),
    [
        (["mount", "a", "b", "--bypass"], {}, "`cistern run` has it"),
        (["mount", "a", "b", "--workers", "auto"], {}, "--workers: 'auto' is not a number"),
        (["run", "a", "b", "--", "true"], {"CISTERN_BYPASS": "banana"}, "not true or false (CISTERN_BYPASS is set)"),
    ],
)
def test_a_misplaced_option_or_a_value_of_the_wrong_kind_is_explained(words, variables, message):
    result = cistern(*words, check=False, env=os.environ | variables)
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr


def test_the_man_page_has_every_option_and_typesets_without_a_warning():
    page = subprocess.run(
        ["groff", "-man", "-ww", "-Tascii", "-P-cbou", BUILD / "printed/cistern.1"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert page.stderr == ""
    assert all(option in page.stdout for command in commands() for option in options(command))


COMPLETIONS = [
    ("cistern sta", {"start", "status"}),
    ("cistern run --in", {"--in-place"}),
    ("cistern status x --j", {"--job-dir", "--json"}),
    ("cistern mount --fsync ", {"local", "peer", "backing"}),
    ("cistern completion ", {"bash", "zsh"}),
    ("cistern run a b -- sha256s", {"sha256sum"}),
]


@pytest.mark.parametrize(("line", "offered"), [*COMPLETIONS, ("cistern run --fsync = p", {"peer"})])
def test_bash_completes(line, offered):
    script = 'source "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _cistern; echo "${COMPREPLY[@]}"'
    printed = subprocess.check_output(["bash", "-c", script, BUILD / "printed/cistern", *line.split(" ")], text=True)
    assert set(printed.split()) == offered


@pytest.mark.parametrize(("line", "offered"), COMPLETIONS)
def test_zsh_completes(line, offered, tmp_path):
    script = r"""
        zmodload zsh/zpty
        zpty shell zsh -f
        zpty -w shell "fpath=($1 \$fpath); autoload compinit; compinit -uD; print REA''DY"
        zpty -r shell printed '*READY*'
        zpty -wn shell "$2"$'\t\t'
        for word in $@[3,-1]; do zpty -r shell printed "*$word*" && print -r -- $word; done"""
    command = ["zsh", "-fc", script, "zsh", BUILD / "printed", line, *sorted(offered)]
    printed = subprocess.check_output(command, text=True, timeout=30, cwd=tmp_path, env=os.environ | {"TERM": "dumb"})
    assert set(printed.split()) == offered
