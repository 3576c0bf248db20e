"""Data sets through the real `datasets` library: from folders, and from a hub on loopback."""

import shutil

import pytest
from hub_support import mock_data_hub, write_like_gsm8k

from samrpo.analysis import load_evaluations, load_samples
from samrpo.config import SourceConfig
from samrpo.errors import UserError
from samrpo.tasks.datasets import load_dataset

pytestmark = pytest.mark.slow

OLD, NEW = "a" * 40, "b" * 40
GSM8K = "{path:openai/gsm8k,name:main,columns:{prompt:question,reference:answer}}"
RUN = f"data.train={GSM8K}", f"data.eval=[{GSM8K}]", "train.steps=1"


@pytest.fixture
def data_hub(tmp_path):
    write_like_gsm8k(tmp_path / "hub" / OLD)
    write_like_gsm8k(tmp_path / "hub" / NEW, first=50)
    with mock_data_hub(tmp_path / "hub") as hub:
        yield hub


@pytest.mark.parametrize(
    ("keys", "held_out", "prompts"),
    [
        ({"name": "main"}, False, [f"rain: {n} + {n}?" for n in range(6)]),
        ({"name": "main"}, True, ["test: 0 + 0?", "test: 1 + 1?"]),
        ({"name": "main", "split": "test"}, False, ["test: 0 + 0?", "test: 1 + 1?"]),
        ({"name": "main", "split": "train[4:]"}, False, ["rain: 4 + 4?", "rain: 5 + 5?"]),
        ({"name": "socratic"}, True, [f"part: {n} + {n}?" for n in range(3)]),
    ],
)
def test_a_folder_that_is_laid_out_as_on_the_hub(tmp_path, keys, held_out, prompts):
    data = load_dataset(SourceConfig(path=str(write_like_gsm8k(tmp_path / "gsm8k")), **keys), None, held_out)
    assert [(problem.prompt, problem.source) for problem in data.problems] == [(prompt, "gsm8k") for prompt in prompts]


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"name": "mian"}, "'main', 'socratic'"), ({"name": "main", "split": "tset"}, "'train', 'test'")],
)
def test_an_unknown_name_or_split_gets_the_choices(tmp_path, keys, message):
    with pytest.raises(UserError, match=message):
        load_dataset(SourceConfig(path=str(write_like_gsm8k(tmp_path / "gsm8k")), **keys), None)


def test_a_hub_data_set_is_fetched_at_launch_and_stays_pinned(workspace, data_hub):
    def launch(*more):
        status, output = workspace.launch(*RUN, *more, prefix=data_hub.environment)
        assert status == 0, output
        return output

    launch("--dry-run")
    assert data_hub.requests == []
    launch()
    (run,) = workspace.runs()
    pins = run.record()["provenance"]["data"]["sources"]
    assert [(pin["split"], pin["revision"]) for pin in pins] == [("train", OLD), ("test", OLD)]
    assert set(load_samples(run.path)["reference"]) <= {str(2 * n) for n in range(6)}
    assert set(load_evaluations(run.path)["benchmark"]) == {"gsm8k"}

    data_hub.main, data_hub.requests[:] = NEW, []
    assert ("1 already finished" in launch(), data_hub.requests) == (True, [])
    shutil.rmtree(workspace.path / "hub-home")
    assert "1 already finished" in launch(f"data.train.revision={OLD}", f"data.eval.0.revision={OLD}")
    assert "0 already finished" in launch()


@pytest.mark.parametrize(
    ("source", "message"),
    [("{path:openai/gsm9k}", "Repository Not Found"), ("{path:openai/gsm8k,revision:v9}", "Revision Not Found")],
)
def test_what_the_hub_lacks_is_named(workspace, data_hub, source, message):
    status, output = workspace.launch(f"data.train={source}", prefix=data_hub.environment)
    assert (status, message in output, "Traceback" in output) == (2, True, False), output


def test_nothing_is_downloaded_while_a_mirror_is_set(workspace):
    with pytest.raises(UserError, match="has no copy of openai/gsm8k"):
        workspace.plan("data.train=openai/gsm8k")


def test_beside_a_folder_of_the_owners_name_it_is_a_path(workspace):
    (workspace.path / "data").mkdir()
    with pytest.raises(UserError, match="There is no data file"):
        workspace.plan("data.train=data/trian")
