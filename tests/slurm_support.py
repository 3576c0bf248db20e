"""A real Slurm on this machine: two nodes with fake GPUs, in a network namespace that has only loopback.

with SlurmCluster() as slurm:
    workspace.launch("cluster=slurm", prefix=slurm.prefix)
"""

import os
import shutil
import socket
import stat
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
from needs import require

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "srun", "munged", "mungekey", "ip", "unshare", "nsenter")
NODES = ("n1", "n2")
GPUS = 8
BACKLOG = "samrpo.experiments.slurm.backlog"

CONFIG = """\
ClusterName={name}
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
# A requeued job waits until its last credential has expired.
AuthInfo=socket={folder}/munge.socket,cred_expire=5
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
JobSubmitPlugins=lua
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=60
MinJobAge=3600
GresTypes=gpu
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=DEFAULT CPUs=64 RealMemory=1000000
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port=6821 {gres}
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port=6822 {gres}
PartitionName=main Nodes=ALL Default=YES
PartitionName=gentle Nodes=ALL GraceTime=300
PartitionName=urgent Nodes=ALL PriorityTier=2
"""
# A real submit limit needs a database, so the account `one_job` has one that answers as Slurm 22.05's does.
SITE_POLICY = """\
local COMPLETE, ESLURM_ACCOUNTING_POLICY = 3, 2050
local unlisted -- slurm.jobs is cached by the second, so it may lack the newest job.
local function exceeds_limit(job)
    for _, other in pairs(slurm.jobs) do
        if other.name == unlisted then unlisted = nil end
        if other.account == job.account and other.job_state % 256 < COMPLETE then return true end
    end
    return unlisted ~= nil or job.array_inx ~= nil
end
function slurm_job_submit(job)
    if job.account == "one_job" then
        if exceeds_limit(job) then
            slurm.log_user("AssocMaxSubmitJobLimit")
            return ESLURM_ACCOUNTING_POLICY
        end
        if job.name ~= "wrap" then unlisted = job.name end -- A launch asks with --wrap first.
    end
    if job.wckey == nil then return slurm.SUCCESS end
    slurm.log_user("unknown wckey " .. job.wckey)
    return slurm.ERROR
end
function slurm_job_modify() return slurm.SUCCESS end
"""


class SlurmCluster:
    """Has no accounting. Jobs in the partition `urgent` preempt those in `main`, and in `gentle` after a grace time."""

    def __init__(self, name="test", gpus=GPUS, limits=""):
        self.name, self.gpus = name, gpus
        self.limits = limits
        """More lines for slurm.conf."""
        self.prefix = []
        """Put before a command to run it where the cluster can be reached."""

    def __enter__(self):
        reason = _why_unavailable()
        require(not reason, f"Slurm cannot be started: {reason}")
        with ExitStack() as self._stack:
            # munged refuses a socket below a folder that others cannot enter, as pytest's are.
            self.folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp")))
            self.folder.chmod(0o755)
            self._open_namespace()
            self._configure()
            self._start_daemons()
            self._stack.callback(self.clear)
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def recount(self):
        """Show the submit limit the jobs that have ended. Its list is renewed only by a change in a later second."""
        time.sleep(1)
        self.run("sbatch", "--wrap=true", "--output=/dev/null")

    def run(self, *command):
        """Run a command that has to succeed, and return its output."""
        done = subprocess.run([*self.prefix, *map(str, command)], capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
        return done.stdout

    def job(self, job_id):
        """Return scontrol's fields for a job, such as JobState, Restarts and ExitCode."""
        words = self.run("scontrol", "--oneliner", "show", "job", job_id).split()
        return dict(word.split("=", 1) for word in words if "=" in word)

    def live_jobs(self):
        return self.run("squeue", "--noheader", "--array", "--format=%i").split()

    def clear(self):
        """Kill every job, and return when the nodes are free."""
        if jobs := self.live_jobs():
            subprocess.run([*self.prefix, "scancel", *jobs], capture_output=True)
        _kill_jobs_in(self._namespace)
        self._wait_for(lambda: not self.live_jobs(), "the jobs to end")

    def _open_namespace(self):
        # It lasts as long as this pipe, so it cannot outlive the tests.
        holder = subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE, start_new_session=True)
        self._stack.enter_context(holder)
        namespace = Path(f"/proc/{holder.pid}/ns/net")
        self._wait_for(lambda: namespace.readlink() != Path("/proc/self/ns/net").readlink(), "a network namespace")
        self._namespace = namespace.readlink()
        self.prefix = ["nsenter", f"--net={namespace}", "env", f"SLURM_CONF={self.folder}/slurm.conf"]
        self.run(_find("ip"), "link", "set", "lo", "up")
        # With 127.0.0.1 alone, getaddrinfo takes the machine to have no IPv4 at all.
        self.run(_find("ip"), "address", "add", "127.0.0.2/8", "dev", "lo")

    def _configure(self):
        for index in range(self.gpus):
            os.mknod(self.folder / f"gpu{index}", stat.S_IFCHR | 0o666, Path(os.devnull).stat().st_rdev)
        if self.gpus:
            (self.folder / "gres.conf").write_text(f"Name=gpu Type=fake File={self.folder}/gpu[0-{self.gpus - 1}]\n")
        host, gres = socket.gethostname().partition(".")[0], f"Gres=gpu:fake:{self.gpus}" if self.gpus else ""
        config = CONFIG.format(name=self.name, host=host, folder=self.folder, gres=gres)
        (self.folder / "slurm.conf").write_text(config + self.limits)
        (self.folder / "job_submit.lua").write_text(SITE_POLICY)
        for name in ("state", *(f"spool-{node}" for node in NODES)):
            (self.folder / name).mkdir()
        self.run(_find("mungekey"), "--create", f"--keyfile={self.folder}/munge.key")

    def _start_daemons(self):
        files = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
        self._start("munged", "--foreground", *(f"--{flag}={self.folder}/munge.{end}" for flag, end in files.items()))
        self._wait_for((self.folder / "munge.socket").exists, "munged")
        self._start("slurmctld", "-D", "-c")
        for node in NODES:
            self._start("slurmd", "-D", "-N", node)
        idle = "sinfo", "--noheader", "--partition=main", "--states=idle", "--format=%D"
        self._wait_for(lambda: self.run(*idle).strip() == str(len(NODES)), "the nodes")

    def _start(self, program, *arguments):
        with (self.folder / "daemons.log").open("a") as log:
            command = [*self.prefix, _find(program), *arguments]
            daemon = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
        self._stack.callback(_stop, daemon)

    def _wait_for(self, condition, what):
        deadline, log = time.monotonic() + 120, self.folder / "daemons.log"
        while not condition():
            assert time.monotonic() < deadline, f"gave up waiting for {what}\n{log.exists() and log.read_text()}"
            time.sleep(0.1)


def _why_unavailable():
    if missing := [program for program in PROGRAMS if not _find(program)]:
        return f"{missing[0]} is missing. Debian has it all in slurmctld, slurmd, slurm-client, munge and iproute2"
    if os.geteuid():
        return "its daemons need root"
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        return "this machine allows no network namespace"
    return None


def _find(program):
    return shutil.which(program) or shutil.which(program, path="/usr/sbin:/sbin")


def _kill_jobs_in(namespace):
    """Kill the processes in this cluster's own namespace that have a job id, as jobs may ignore SIGTERM.

    A backlog is killed too, or it would submit more.
    """
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            is_inside = Path(f"/proc/{process.pid}/ns/net").readlink() == namespace
            if is_inside and ("SLURM_JOB_ID" in process.environ() or BACKLOG in process.cmdline()):
                process.kill()


def _stop(daemon):
    daemon.terminate()
    try:
        daemon.wait(20)
    except subprocess.TimeoutExpired:
        daemon.kill()
        daemon.wait()


# Helpers for tests of runs on that cluster.

DETACHED = "cluster=slurm", "cluster.wait=false"
HELD = "cluster.launcher.additional_parameters.hold=true"
"""Keeps a job pending until `scontrol release`."""
ONE_JOB = "cluster.account=one_job"
"""Lets only one job be queued or running."""


def samrpo(slurm, *arguments, environment=()):
    """Run `samrpo` on the cluster's login node, and return its exit status and output."""
    command = [*slurm.prefix, "env", *environment, Path(sys.executable).with_name("samrpo"), *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=300)
    return done.returncode, done.stdout


def shown_statuses(slurm, *arguments, environment=()):
    status, output = samrpo(slurm, "status", *arguments, environment=environment)
    assert status == 0, output
    return [line.split()[1] for line in output.splitlines()[1:]]


def await_job(slurm, job_id, **expected):
    """Return what scontrol shows of the job, once that includes what is expected."""
    deadline = time.monotonic() + 180
    while not expected.items() <= (shown := slurm.job(job_id)).items():
        is_over = shown["JobState"] in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT")
        assert not is_over and time.monotonic() < deadline, f"{expected} did not come: {shown}"
        time.sleep(0.2)
    return shown
