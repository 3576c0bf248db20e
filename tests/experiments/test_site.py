"""The site file."""

import pytest
from support import configure

from samrpo.experiments.cli import main
from samrpo.experiments.commands.evaluate import compose_evaluations
from samrpo.experiments.settings.site_file import load_site

SITE = """\
experiment: gamma_ablation
results_dir: $SCRATCH/results
cluster:
  partition: gpu
  account: lab
  setup: ["module load cuda", "export TMPDIR=${SLURM_TMPDIR:-/tmp}"]
resources: {cpus: 40}
"""


@pytest.fixture
def site(folder, monkeypatch):
    monkeypatch.delenv("SAMRPO_SITE", raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / "config"))
    monkeypatch.setenv("SCRATCH", str(folder / "scratch"))
    (folder / "samrpo.yaml").write_text(SITE)
    return folder / "samrpo.yaml"


def test_the_bare_sweep_becomes_the_papers_ablation_on_slurm(site, launched, capsys):
    assert main(["run", "-m", "gamma=0,0.25,0.5,0.75,1"]) == 0
    assert capsys.readouterr().err == f"Site file: {site}, with experiment=gamma_ablation\n"
    (runs,) = launched
    assert [(run.gamma, run.seed) for run in runs] == [(g / 4, seed) for g in range(5) for seed in range(3)]
    cluster, resources = runs[0].cluster, runs[0].resources
    assert (cluster.name, cluster.partition, cluster.account) == ("slurm", "gpu", "lab")
    assert cluster.setup[1] == "export TMPDIR=${SLURM_TMPDIR:-/tmp}"
    assert (resources.gpus, resources.cpus, runs[0].results_dir) == (4, 40, str(site.parent / "scratch/results"))


def test_the_command_line_and_smoke_win(site):
    config = configure("experiment=code", "cluster.partition=other", "resources={cpus:50}")
    assert (config.experiment, config.cluster.partition, config.resources.cpus) == ("code", "other", 50)
    assert configure("cluster=local").cluster == type(config.cluster)()
    assert configure("hydra/launcher=submitit_slurm").cluster.account == "lab"
    assert configure("scale=smoke").cluster.name == "local"


def test_which_file_is_used(site, monkeypatch):
    personal, other = site.parent / "config/samrpo/site.yaml", site.with_name("other.yaml")
    personal.parent.mkdir(parents=True)
    personal.touch()
    other.write_text("cluster: local")
    assert load_site().path == site
    for value, used in ((str(other), other), ("none", None), ("", None)):
        monkeypatch.setenv("SAMRPO_SITE", value)
        assert load_site().path == used
    monkeypatch.delenv("SAMRPO_SITE")
    site.unlink()
    assert load_site().path == personal


def test_status_and_eval_follow_the_site(workspace, site, capsys):
    run = workspace.train("experiment=quickstart")
    assert main(["status"]) == 0
    assert run.path.name in capsys.readouterr().out
    site.write_text("cluster.partition: new\nresults_dir: elsewhere")
    (config,) = compose_evaluations(str(run.path), [], False, None)
    assert (config.cluster.partition, config.results_dir) == ("new", str(run.path.parents[1]))
    assert config.cluster.setup[1] == "export TMPDIR=${SLURM_TMPDIR:-/tmp}"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(site, encoding):
    clean = load_site()
    site.write_bytes(SITE.replace("\n", "\r\n").encode(encoding))
    assert load_site() == clean


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"partition: gpu", "Did you mean cluster.partition?"),
        (b"cluster: {partiton: gpu}", "Did you mean cluster.partition?"),
        (b"optim: {lr: 1}", "optim.lr is not one of a site's keys"),
        (b"backend: verl", "backend.name is not one of"),
        (b"cluster: pbs", "'local' or 'slurm'"),
        (b"cluster: {account: 0123}", "must be text"),
        (b"resources: {gpus: many}", "resources.gpus='many'"),
        (b"experiment: gama_ablation", "Did you mean gamma_ablation?"),
        (b"results_dir: $NOWHERE/x", "not set"),
        (b"cluster:\n\tpartition: gpu", "line 2"),
        (b"experiment: code\nexperiment: safety", "duplicate key"),
        (b"- gpu", "key: value"),
        (b"# caf\xe9", "UTF-8"),
    ],
)
def test_an_error_names_the_file_and_the_cause(site, capsys, content, message):
    site.write_bytes(content)
    assert main(["run", "--cfg"]) == 2
    line = capsys.readouterr().err.splitlines()[-1]
    assert (message in line, str(site) in line) == (True, True), line


def test_a_named_file_must_exist(site, monkeypatch, capsys):
    monkeypatch.setenv("SAMRPO_SITE", "missing.yaml")
    assert main(["run", "--cfg"]) == 2
    assert "missing.yaml: No such file" in capsys.readouterr().err
