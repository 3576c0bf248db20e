"""Text that Hydra would misread gets a message whose quoting works when it is pasted into a shell."""

import shlex
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import configure

from samrpo.errors import UserError
from samrpo.experiments.settings.compose import compose_sweep
from samrpo.experiments.settings.overrides import as_text


def pasted(message):
    word = message.partition("write: ")[2]
    return subprocess.run(["sh", "-c", f"printf %s {word}"], capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    "text",
    [
        "Write ${x}$",
        "Think, then answer",
        "Find ${x}, then ${y}",
        "Write ${x^2}$",
        "${oc.env:NOT_SET_ANYWHERE}",
        "${a:b}",
        "Costs ${",
        r"Put it in \boxed{}.",
        'Don\'t say "no", ever!',
        "Réponds en français",
        "Use <answer></answer> (briefly) `now` $HOME\\",
        "Two\nlines",
    ],
)
def test_the_suggestion_gives_the_text(text):
    with pytest.raises(UserError, match="write: ") as refusal:
        configure(f"task.instruction={text}")
    assert configure(pasted(str(refusal.value))).task.instruction == text


@pytest.mark.parametrize("text", ["Write ${x}$", "Costs ${", "It's late"])
def test_text_that_was_quoted_for_hydra_keeps_no_quotes(text):
    with pytest.raises(UserError, match="write: ") as refusal:
        configure(f"+task.system_prompt='{text}'")
    assert configure(pasted(str(refusal.value))).task.system_prompt == text


@settings(max_examples=25)
@given(st.lists(st.sampled_from([*"\\'\"${}, é=", "${"]), max_size=8).map(lambda parts: f"a{''.join(parts)}"))
def test_any_text_can_be_quoted(text):
    assert configure(*shlex.split(as_text("task.instruction", text))).task.instruction == text


def test_a_sweep_that_splits_a_sentence_warns(capsys):
    assert len(compose_sweep(["task.instruction=Think, then answer"], multirun=True)) == 2
    assert configure(pasted(capsys.readouterr().err)).task.instruction == "Think, then answer"


@pytest.mark.parametrize("sweep", ["task.instruction='Be brief','Be kind'", "gamma=0, 1", "method=grpo,gdpo"])
def test_a_deliberate_sweep_gets_no_advice(sweep, capsys):
    assert len(compose_sweep([sweep], multirun=True)) == 2
    assert capsys.readouterr().err == ""
    with pytest.raises(UserError, match=r"Add -m to sweep over them\.$"):
        configure(sweep)


@pytest.mark.parametrize("text", ["Write ${x}$", "Write ${x^2}$", "Costs ${"])
def test_in_a_file_a_backslash_keeps_it(text, tmp_path):
    def composed(written):
        file = tmp_path / "experiment/mine.yaml"
        file.write_text(f"# @package _global_\nexperiment: mine\ntask:\n  instruction: {written}")
        return compose_sweep(["experiment=mine"], config_dir=tmp_path)[0]

    (tmp_path / "experiment").mkdir()
    with pytest.raises(UserError, match=r"task\.instruction: .*put a backslash before it"):
        composed(text)
    assert composed(text.replace("${", r"\${")).task.instruction == text
