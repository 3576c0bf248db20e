"""The worker process, which trains and evaluates one queued run, or audits it.

A local launch forks it (`fork_server.py`), and a Slurm job runs this module with the run's folder as its argument.
It inherits the run's lock from its launcher. It saves and stops when the launcher closes its standard input, or dies.
"""

import gc
import importlib
import logging
import os
import signal
import sys
import threading
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path

from samrpo.audit.request import REQUEST_FILE
from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.experiments.launch.finding import differing_keys
from samrpo.experiments.launch.pinning import pin_models
from samrpo.experiments.launch.plan import Plan, plan_run, state_from_twin
from samrpo.experiments.tracking.wandb_follower import Follower
from samrpo.runs.folder import RunFolder
from samrpo.runs.process import Interrupted, StopRequest
from samrpo.secrets import redact, redact_file, redact_output
from samrpo.tasks.task import check_judges

log = logging.getLogger("samrpo")

MAX_WARNINGS_OF_A_KIND = 3
TRAINER = "samrpo.training.trainer"


def main(path: Path) -> int:
    folder = RunFolder(path)
    stop = StopRequest()
    stop.listen_for(signal.SIGTERM, signal.SIGHUP)
    _stop_when_input_ends(stop)
    redact_output()
    _mark_own_log_lines()
    log.info("the worker is process %d", os.getpid())  # `ps` shows every forked worker with its server's command.
    with folder.lock.heartbeat():
        # Where flock is local to a node, another host may have finished the run while this one waited for a slot.
        if folder.is_complete():
            return 0
        is_complete = execute(folder, stop)
    return 0 if is_complete else 1


def execute(folder: RunFolder, stop: StopRequest) -> bool:
    """Train and evaluate the run, record how it ended, and return whether it is complete. The caller holds its lock."""
    warnings = WarningRecorder(folder)
    follower = Follower(folder)
    log.addHandler(warnings)
    try:
        log.info("starting")  # First, or the launcher would show an earlier start's last line.
        folder.update(status="running")
        plan = _replan(folder)
        step, checkpoint = folder.rewind()  # First, so that W&B is not sent steps that will be repeated.
        check_judges([plan.config])  # A compute node may not reach what the launch did.
        first_state = state_from_twin(plan.twin) if plan.twin and not checkpoint else {}
        follower.start(plan.config.wandb)
        import_quickly(TRAINER)
        import torch

        from samrpo.training.trainer import prepare, train

        torch.set_grad_enabled(True)  # Importing a reward's module may have turned gradients off.
        task, model = pin_models(plan, folder)
        if (folder.path / REQUEST_FILE).exists():
            from samrpo.audit.sampling import audit

            audit(plan.config, task, model, folder, stop)
        else:
            train(prepare(plan.config, task, model, folder, stop, step, checkpoint), first_state)
        folder.update(status="complete")
    except Interrupted:
        folder.update(status="interrupted")
    except Exception as error:
        folder.record_failure(error)
        with suppress(OSError):  # The disk may be full.
            traceback.print_exc()
    finally:
        follower.close(stop)
        log.removeHandler(warnings)
        redact_file(folder.log_file)
    return folder.status() == "complete"


def _replan(folder: RunFolder) -> Plan:
    """Plan the run again from its stored config. Raise if its identity has changed since launch."""
    record = folder.record()
    plan = plan_run(Config.model_validate(record["config"]))
    if differing_keys(record, plan.identity):
        raise UserError("The data, the model or your code changed after launch. Launch again for new runs.")
    return plan


def import_quickly(module: str) -> None:
    """Import a module with garbage collection off.

    torch and transformers create many long-lived objects, and scanning them takes a quarter of the start-up time.
    """
    if module in sys.modules:
        return
    gc.disable()
    try:
        importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()


class WarningRecorder(logging.Handler):
    """Copies a run's warnings into run.json, where the launcher and reports read them."""

    def __init__(self, folder: RunFolder) -> None:
        super().__init__(logging.WARNING)
        self._folder = folder
        self._counts = Counter[object]()

    def emit(self, record: logging.LogRecord) -> None:
        # A warning for each row must not crowd out the others. The log has them all.
        self._counts[record.msg] += 1
        if self._counts[record.msg] > MAX_WARNINGS_OF_A_KIND:
            return
        known = self._folder.record().get("warnings", [])
        message = redact(record.getMessage())
        if message not in known:
            self._folder.update(warnings=[*known, message])


def _stop_when_input_ends(stop: StopRequest) -> None:
    """Request a stop when standard input closes. Other code gets /dev/null, or a reward that read it would hang."""
    from_launcher = os.dup(0)
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), 0)

    def wait() -> None:
        os.read(from_launcher, 1)
        stop.set()
        log.info("stopping at the next point where the run can be saved")

    threading.Thread(target=wait, daemon=True).start()


def _mark_own_log_lines() -> None:
    """Prefix samrpo's log lines, so that the launcher can find the latest among libraries' output."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s samrpo: %(message)s", "%H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
