"""On Kubernetes a pod's `/tmp` is a directory of its state volume. The operator mounts it, and the pod tidies up."""

import os
import shutil
from pathlib import Path

POD_UID_VARIABLE = "TAILRACE_POD_UID"
SCRATCH_PREFIX = "@tmp-"  # no application id, and so no other directory there, has an @


def delete_earlier_scratch(state_dir: Path) -> None:
    """What cannot be deleted is left: it only takes room, and the next pod tries again."""
    if uid := os.environ.get(POD_UID_VARIABLE):
        for directory in state_dir.glob(f"{SCRATCH_PREFIX}*"):
            if directory.name != SCRATCH_PREFIX + uid:
                shutil.rmtree(directory, ignore_errors=True)
