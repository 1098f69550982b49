"""Running as someone else."""

import contextlib
import tempfile
from pathlib import Path

# That takes root, and not just the one id of a user namespace.
HAS_OTHER_IDS = Path("/proc/self").stat().st_uid == 0 and (
    int(Path("/proc/self/uid_map").read_text().split()[2]) > 65535
)


def as_user(uid, *groups):
    joined = ",".join(map(str, [uid, *groups]))
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", f"--groups={joined}", "--no-new-privs"]


@contextlib.contextmanager
def open_folder():
    """One that other users may pass through, as they may not pytest's."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)
