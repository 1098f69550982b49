"""The daemon, installed as users install it."""

import os
import re

import pytest
from harness.daemon import BINARIES, ROOT
from harness.python import run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

# A copy of this system that ends with the script, so that the machine itself is left alone.
ON_A_COPY = """set -eu
mount -t tmpfs none copy && cd copy && mkdir changes work root
mount -t overlay none -o lowerdir=/,upperdir=changes,workdir=work root
mount --rbind /dev root/dev && mount -t tmpfs none root/dev/shm && mount -t proc none root/proc
mount -t tmpfs none root/run && mount -t tmpfs none root/tmp
cp "$1" root/tmp/awpd.deb && ip link set lo up
exec chroot root sh -euc "$2"
"""
CHECKS = """cd /tmp
dpkg --path-include='/usr/share/*' --install awpd.deb
getent passwd awpd && getent group awpd-agents awpd-operators
awpd check /etc/awpd/awpd.toml
setpriv --reuid=awpd --regid=awpd --init-groups awpd demo
test -s /usr/share/man/man1/awpd-run.1.gz
bash -c '. /usr/share/bash-completion/completions/awpd && complete -p awpd'
echo "verify: <$(systemd-analyze verify --man=no awpd.service awpd-camera@wrist.service 2>&1)>"
systemd-analyze security --offline=true awpd.service
dpkg --purge awpd
"""


@pytest.mark.namespaces
def test_the_debian_package_installs_and_its_unit_is_sound(tmp_path):
    package = run(ROOT / "packaging/build-deb").splitlines()[-1]
    (tmp_path / "copy").mkdir()
    alone = ["unshare", "--mount", "--net", "--pid", "--fork"]
    found = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL": "C.UTF-8"}
    said = run(*alone, "sh", "-c", ON_A_COPY, "-", package, CHECKS, cwd=tmp_path, env=found)
    assert "verify: <>" in said, said
    (exposure,) = re.findall(r"Overall exposure level for awpd.service: ([\d.]+)", said)
    print(f"exposure {exposure}")
    assert float(exposure) <= 3.0


def test_cargo_installs_it_from_a_git_url(tmp_path):
    # It shares its dependencies' objects with the other release builds.
    found = os.environ | {"CARGO_TARGET_DIR": str(BINARIES.parent)}
    source = ["--locked", "--git", f"file://{ROOT}", "awpd"]
    run("cargo", "install", *source, "--root", tmp_path, cwd=tmp_path, env=found)
    run(tmp_path / "bin/awpd", "demo", cwd=tmp_path)
