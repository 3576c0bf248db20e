"""The `samrpo` command: parse its arguments, call the subcommand, and turn errors into an exit status."""

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from samrpo import __version__
from samrpo.errors import UserError
from samrpo.secrets import redact

BAD_INPUT = 2
RESULTS_HELP = "by default the site file's results_dir, or outputs"

EXAMPLES = {
    "run": """  samrpo run -m gamma=0,0.25,0.5,0.75,1
  samrpo run -m method=grpo,gdpo,sa_mrpo seed=0,1,2
  samrpo run model=smollm2_135m task=math data.train=problems.jsonl
  samrpo run experiment=smollm --cfg > mine.yaml
  samrpo run mine.yaml train.steps=5""",
    "reproduce": """  samrpo reproduce table4 --dry-run
  samrpo reproduce table4 scale=smoke
  samrpo reproduce table4 scale=one_gpu
  samrpo reproduce table1 seed=0 cluster.partition=gpu""",
    "eval": """  samrpo eval outputs/runs/RUN data.eval=[aime24,amc23]
  samrpo eval HuggingFaceTB/SmolLM2-135M-Instruct task=math eval.limit=20
  samrpo eval outputs data.eval=[aime24,amc23]
  samrpo eval --regrade outputs/runs/RUN""",
    "audit": "  samrpo audit\n  samrpo audit mine.yaml --responses tricks.csv",
    "pick": """  samrpo pick outputs goal.maximize=correctness goal.floors.length=0.8 --out picked
  samrpo pick RUN OTHER --out picked cluster=slurm""",
    "publish": "  samrpo publish outputs/runs/RUN --out model\n  samrpo publish picked --out model --repo me/my-model",
    "extend": "  samrpo extend outputs/runs/RUN train.steps=200\n  samrpo extend outputs train.steps=200",
    "diff": "  samrpo diff outputs/runs/RUN outputs/runs/OTHER",
    "replay": "  samrpo replay outputs/runs/RUN",
    "samples": "  samrpo samples outputs/runs/RUN --step 20",
    "score": "  samrpo score --task math answers.csv\n  samrpo score --task instructions replies.jsonl",
    "data": "  samrpo data math500 aime24\n  samrpo data task=tools\n  samrpo data table4",
    "doctor": "  samrpo doctor\n  samrpo doctor experiment=gpu_smoke\n  samrpo doctor table3",
    "status": "  samrpo status --results outputs",
    "report": """  samrpo report
  samrpo report goal.maximize=correctness goal.floors.length=0.8
  samrpo report --baseline grpo --metric length --where task=sums
  samrpo report --results outputs --results from_the_cluster --out paper
  samrpo report --wandb --project my_project""",
    "upload": "  samrpo upload --project my_project\n  samrpo upload outputs/runs/RUN",
    "cancel": "  samrpo cancel outputs/runs/RUN\n  samrpo cancel 4211\n  samrpo cancel --all",
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    # argparse stops collecting positional arguments at the first flag, so the later ones arrive in `rest`.
    arguments, rest = parser.parse_known_args(argv)
    if rest:
        if "words" not in arguments or any(word.startswith("-") for word in rest):
            parser.error(f"unrecognized arguments: {' '.join(rest)}")
        arguments.words += rest
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        # Imported only now, so that light commands start at once.
        command = importlib.import_module(f"samrpo.experiments.commands.{arguments.module}")
        status: int = command.main(arguments)
    except BrokenPipeError:  # As under `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (UserError, OSError) as error:
        print(redact(f"error: {error}"), file=sys.stderr)
        return BAD_INPUT if isinstance(error, UserError) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="samrpo", description="Multi-reward RL post-training of language models.")
    parser.add_argument("--version", action="version", version=f"samrpo {__version__}")
    subcommands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, summary: str, module: str | None = None) -> argparse.ArgumentParser:
        added = subcommands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=f"examples:\n{EXAMPLES[name]}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        added.set_defaults(module=module or name)
        return added

    run = add("run", "train and evaluate one run or a sweep; repeat it to resume")
    run.add_argument("words", nargs="*", metavar="FILE KEY=VALUE", help="an experiment file, and Hydra overrides")

    reproduce = add("reproduce", "launch every run behind one of the papers' tables, or our study")
    names = "table1 to table4, gd2po_tools, gd2po_safety, all, an ablation, or study to study3; and overrides"
    reproduce.add_argument("words", nargs="*", metavar="NAME KEY=VALUE", help=names)

    evaluate = add("eval", "evaluate a run, a folder of runs, a checkpoint or a hub model", module="evaluate")
    evaluate.add_argument("words", nargs="*", metavar="MODEL KEY=VALUE", help="a folder or hub id, and overrides")
    evaluate.add_argument("--regrade", action="store_true", help="score a run's stored responses again")

    audit = add("audit", "sample the starting model, train nothing, and say what each reward would teach")
    audit.add_argument("words", nargs="*", metavar="FILE KEY=VALUE", help="as for samrpo run")
    audit.add_argument("--responses", type=Path, metavar="FILE", help="also score this file's column `response`")
    audit.add_argument("--groups", type=int, metavar="N", help="how many prompts to sample; by default 8 to 64")
    audit.add_argument("--dry-run", action="store_true", help="count the responses and a judge's calls, and stop")

    for command in (run, reproduce, evaluate, audit):
        command.add_argument("-m", "--multirun", action="store_true", help="run every combination of listed values")
    for command in (run, reproduce, evaluate):
        command.add_argument("--cfg", action="store_true", help="print every setting, as an experiment file, and stop")
        command.add_argument("--dry-run", action="store_true", help="list the runs and stop; nothing is downloaded")
        command.add_argument("--retrain", action="store_true", help="repeat the runs that predate a correction")

    pick = add("pick", "write the model that best meets a goal, among runs' models and blends of them")
    pick.add_argument("words", nargs="*", metavar="RUN KEY=VALUE", help="runs or folders of them, and the goal")

    publish = add("publish", "write a model's folder and its card, ready for the hub")
    publish.add_argument("model", metavar="RUN_OR_DIR", help="a run, one of its checkpoints, or what pick wrote")
    publish.add_argument("--repo", metavar="ID", help="also upload it to this repository on the hub")
    publish.add_argument("--public", action="store_true", help="allow the repository to be public")

    for command in (pick, publish):
        command.add_argument("--out", type=Path, metavar="DIR", required=True, help="a new folder for the model")

    extend = add("extend", "train on from where finished runs ended; they stay as they are")
    extend.add_argument("words", nargs="*", metavar="RUN KEY=VALUE", help="runs or folders of them, and train.steps=N")

    diff = add("diff", "show what differs between two runs, and where their metrics part")
    diff.add_argument("runs", nargs=2, metavar="RUN", help="a run's folder, its name or its id")

    replay = add("replay", "repeat a run from its record, and say whether it comes out the same")
    replay.add_argument("words", nargs="*", metavar="RUN KEY=VALUE", help="a run, and overrides such as the cluster")

    samples = add("samples", "print a run's stored groups, with their rewards and advantages")
    samples.add_argument("run", metavar="RUN", help="a run's folder, its name or its id")
    samples.add_argument("--step", type=int, metavar="N", help="by default the last step that has stored groups")

    score = add("score", "grade a file of responses; prints one JSON line for each row")
    columns = "a file with the column response, and reference or IFEval's instruction_id_list and kwargs"
    score.add_argument("file", type=Path, metavar="FILE", help=columns)
    score.add_argument("--task", required=True, choices=["math", "code", "tools", "instructions"])
    score.add_argument(
        "--no-sandbox", action="store_true", help="run programs without the sandbox, with your own rights"
    )
    score.add_argument("--prelude", action="store_true", help="give programs common imports and deep recursion")

    data = add("data", "fetch and verify named data sets; with no names, list them")
    data.add_argument(
        "words", nargs="*", metavar="NAME|KEY=VALUE", help="data sets, `all`, a table, a file, or overrides"
    )
    data.add_argument("--mirror", metavar="DIR", help="verify this local folder instead of downloading")

    doctor = add("doctor", "check that this machine has what the chosen runs need")
    doctor.add_argument(
        "words", nargs="*", metavar="NAME KEY=VALUE", help="a table to reproduce, an experiment file, or overrides"
    )

    for command in (run, reproduce, evaluate, audit, data, doctor):
        command.add_argument("--config-dir", type=Path, metavar="DIR", help="your own configs, laid out like conf/")

    status = add("status", "list each run's state, step, job id and time left")

    cancel = add("cancel", "stop runs' Slurm jobs; repeat their launch to resume them")
    cancel.add_argument("words", nargs="*", metavar="RUN|JOB_ID", help="runs or job ids, from samrpo status")
    cancel.add_argument("--all", action="store_true", help="cancel every queued or running job in the results folder")

    report = add("report", "write tables, figures and report.html from run folders")
    report.add_argument("words", nargs="*", metavar="goal.KEY=VALUE", help="a goal, or changes to that of the runs")
    report.add_argument("--results", type=Path, metavar="DIR", action="append", help=f"repeatable; {RESULTS_HELP}")
    report.add_argument("--out", type=Path, metavar="DIR", help="by default report/ in the first results folder")
    report.add_argument("--baseline", metavar="LABEL", help="the setting to compare the others with")
    report.add_argument("--metric", metavar="NAME", help="the primary outcome: an objective, a metric or tokens")
    report.add_argument("--where", metavar="KEY=VALUE", action="append", help="repeatable; report only these runs")
    report.add_argument("--export", type=Path, metavar="DIR", help="also write a compact copy of the runs' figures")
    report.add_argument(
        "--watch", action="store_true", help="keep the page current, with unfinished runs, until Ctrl-C"
    )
    report.add_argument("--wandb", action="store_true", help="also create or update a W&B Report")

    upload = add("upload", "send finished runs to W&B; repeating it duplicates nothing")
    upload.add_argument("words", nargs="*", metavar="RUN", help="runs, from samrpo status; by default all")
    upload.add_argument("--offline", action="store_true", help="only write W&B's files, in each run's folder")

    for command in (report, upload):
        command.add_argument("--project", help="the W&B project; by default that of the runs, or of the site file")
        command.add_argument("--entity", help="the W&B user or team that owns the project")

    for command in (pick, publish, extend, diff, replay, samples, status, cancel, upload):
        command.add_argument("--results", type=Path, metavar="DIR", help=RESULTS_HELP)
    return parser
