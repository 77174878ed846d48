"""Strata, built from a clone of HEAD that is then deleted, on a minimal Debian without CUDA or a driver.

`make package-test` runs these. They need root, for debootstrap and chroot.
"""

import os
import shutil
import subprocess

import pytest
from harness import BUILD, ROOT
from models import Models

# As the service would be run, but by hand: systemd does not start in a chroot.
ANSWER_A_PROMPT = """
    install -d -o strata -g strata /run/strata /var/lib/strata
    echo 'model = "/srv/tiny.gguf"' >> /etc/strata/strata.toml
    command=$(sed -n 's/^ExecStart=//p' "$prefix/lib/systemd/system/strata.service")
    setpriv --reuid strata --regid strata --clear-groups env STATE_DIRECTORY=/var/lib/strata $command &
    until stratactl status > /dev/null 2>&1; do kill -0 $!; sleep 0.05; done
    stratactl chat --temperature 0 Hello
    stratactl set prompt-cache=1GiB > /dev/null
    kill $! && wait $!
"""


def run(*command, **options):
    words = [str(word) for word in command]
    return subprocess.run(words, check=True, text=True, stdout=subprocess.PIPE, **options).stdout


class System:
    def __init__(self, root):
        self.root = root

    def shell(self, script):
        """Its mounts and processes end with it."""
        enter = 'for it in dev sys; do mount --rbind /$it "$0/$it"; done; mount -t proc proc "$0/proc"'
        return run(
            *("unshare", "--mount", "--pid", "--kill-child", "sh", "-ec"),
            f'{enter}; exec chroot "$0" bash -ec "$1"',
            self.root,
            script,
            env={"PATH": "/usr/local/bin:/usr/sbin:/usr/bin", "DEBIAN_FRONTEND": "noninteractive"},
        )

    def install(self, *packages):
        self.shell(f"apt-get update -qq; apt-get install -y -qq --no-install-recommends {' '.join(packages)}")

    def check_service(self, prefix):
        units = "strata.service strata.socket strata@0.service strata@0.socket"
        assert self.shell(f"systemd-analyze verify {units} 2>&1") == ""  # It looks up the man pages too.
        self.shell("systemctl enable strata")
        assert self.shell(f"prefix={prefix}; {ANSWER_A_PROMPT}") == "It works.\n"
        assert self.shell("zsh -fc 'autoload compinit; compinit -D; echo $_comps[stratactl]'") == "_strata\n"


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """A folder with strata.deb, and with what `cmake --install` wrote under installed/."""
    assert os.geteuid() == 0, "these tests need root"
    folder = tmp_path_factory.mktemp("built")
    clone = BUILD / "package-clone"  # Always the same path, so that ccache knows the files next time.
    shutil.rmtree(clone, ignore_errors=True)
    run("git", "clone", "--quiet", ROOT.as_uri(), clone)
    environment = {name: value for name, value in os.environ.items() if name not in ("BUILD", "MAKEFLAGS")}
    run("make", "package", cwd=clone, env=environment)
    run("cmake", "--install", clone / "build", env=environment | {"DESTDIR": str(folder / "installed")})
    (package,) = clone.glob("build/*.deb")
    shutil.copy(package, folder / "strata.deb")
    shutil.rmtree(clone)
    return folder


@pytest.fixture(scope="session")
def pristine_root():
    """Of this machine's release, since the package names its libraries. Kept for later runs."""
    root = BUILD / "package-root"
    if not root.exists():
        release = run("sh", "-c", ". /etc/os-release; echo $VERSION_CODENAME").strip()
        run("debootstrap", "--variant=minbase", release, root.with_suffix(".new"))
        root.with_suffix(".new").rename(root)
    return root


@pytest.fixture
def system(pristine_root, tmp_path):
    root = tmp_path / "root"
    run("cp", "-a", pristine_root, root)
    Models(lambda: root / "srv/tiny.gguf").scripted(["It", " works."])
    yield System(root)
    shutil.rmtree(root)


def test_the_package_answers_and_keeps_the_users_files(built, system):
    shutil.copy(built / "strata.deb", system.root)
    system.install("/strata.deb")
    assert system.shell("stratad --version").startswith("stratad ")  # With its own dependencies alone.
    assert system.shell("dpkg-query -W | grep -ciE 'cuda|nvidia' || true") == "0\n"
    system.install("man-db", "systemd", "zsh")
    system.check_service("/usr")

    configuration = system.root / "etc/strata/strata.toml"
    edited = configuration.read_text()
    system.shell("dpkg --install /strata.deb; dpkg --remove strata")
    assert configuration.read_text() == edited
    assert not (system.root / "usr/bin/stratad").exists()

    system.shell("dpkg --purge strata")
    assert system.shell("find /etc /usr -name '*strata*'") == ""
    assert (system.root / "srv/tiny.gguf").exists()
    assert "1GiB" in (system.root / "var/lib/strata/settings.json").read_text()


def test_cmake_install_answers(built, system):
    needs = run("dpkg-deb", "--field", built / "strata.deb", "Depends")
    system.install(*(need.split()[0] for need in needs.split(",")), "man-db", "zsh")
    run("cp", "-r", f"{built}/installed/.", system.root)
    system.shell("systemd-sysusers")
    system.check_service("/usr/local")
