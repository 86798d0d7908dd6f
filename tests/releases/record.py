"""Records the jobs with one release, and keeps what it stored and what it made of that.

RELEASE_VENV/bin/python tests/releases/record.py tests/fixtures/RELEASE/runs
"""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

BIN = Path(sys.executable).parent
JOBS = Path(__file__).with_name("jobs")
SETTINGS = {
    "torch_workers": {"STEPSCOPE_PROFILE_STEPS": "10"},
    "torch_killed": {"STEPSCOPE_STALL_SECONDS": "1"},
}


def launcher(job):
    if job.stem != "torch_ranks":
        return []
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    return [BIN / "torchrun", "--nproc-per-node=2", *address]


def make_neutral(kept, folder):
    """Take this machine's paths and name out."""
    host = re.compile(rf"\b{re.escape(socket.gethostname())}\b")
    paths = "|".join(map(re.escape, sorted({str(folder), *sys.path}, key=len, reverse=True)))
    for path in [path for path in kept.rglob("*") if path.is_file()]:
        if path.suffix in (".json", ".jsonl"):
            path.write_text(host.sub("node", re.sub(paths, "/job", path.read_text())))
        path.rename(path.with_name(host.sub("node", path.name)))


def record(job, folder, into):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("OTEL_", "STEPSCOPE_"))}
    variables = {**inherited, "STEPSCOPE_RUN": job.stem, **SETTINGS.get(job.stem, {})}

    def stepscope(*words, check=True):
        subprocess.run([BIN / "stepscope", *words], cwd=folder, env=variables, check=check)

    stepscope("run", *launcher(job), shutil.copy(job, folder), check=job.stem != "torch_killed")
    kept = folder / "kept"
    run = shutil.copytree(folder / ".stepscope" / job.stem, kept / "run")
    stepscope("report", run, "--format", "json", "-o", kept / "report.json")
    make_neutral(kept, folder)  # after the report, which looks for a killed job on its host
    stepscope("export", run, "--to", "chrome", "-o", kept / "chrome.json")
    stepscope("export", run, "--to", "tensorboard", "-o", kept / "tensorboard")
    make_neutral(kept, folder)  # for the event files' names
    shutil.make_archive(into / job.stem, "xztar", kept)


if __name__ == "__main__":
    for job in sorted(JOBS.glob("*.py")):
        with tempfile.TemporaryDirectory() as folder:
            record(job, Path(folder), Path(sys.argv[1]).resolve())
