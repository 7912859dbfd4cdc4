"""Each job that writes survives a fault at every one of its steps. See faults.py."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_name("faults.py")
FAULTS = [
    "kill",
    "kill_without_flock",
    "full_disk",
    "read_only",
    "changing_input",
    "hidden_file_lost",
    "hidden_file_lost_after_a_kill",
    "second_job",
    "second_job_without_flock",
]
ONE_OUTPUT = ("merge", "convert", "report", "manifest", "manifest beside")
# These differ from another job only in what they read, or in what they add to its outputs.
OF_READING = ["kill", "full_disk", "changing_input"]
OF_OUTPUTS = [*OF_READING, "hidden_file_lost_after_a_kill", "second_job"]
FEWER_FAULTS = {
    "add_field of TFDS": OF_OUTPUTS,
    "edit of listed gzip in place": OF_OUTPUTS,
    "add_field of zstd partitions": OF_READING,
    "write of packed steps": OF_READING,
    "write of a diff": OF_READING,
    "merge from a pipe": ["kill", "full_disk"],
}


@pytest.mark.parametrize("job", runpy.run_path(str(SCRIPT))["JOBS"])
def test_inputs_survive_outputs_are_whole_and_a_rerun_clears_up(job):
    faults = FEWER_FAULTS.get(job, FAULTS)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    done = subprocess.run(
        [sys.executable, SCRIPT, job, *faults], capture_output=True, text=True, env=environment
    )
    assert done.returncode == 0, done.stderr
    moments = dict(zip(faults, map(int, done.stdout.split()), strict=True))
    moments.pop("read_only", None)
    if job in ONE_OUTPUT:  # one rename cannot be half done
        del moments["hidden_file_lost_after_a_kill"]
    if job == "build":  # its items are no files
        del moments["changing_input"]
    assert min(moments.values()) >= 5, moments
