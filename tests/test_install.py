"""The package as users get it: installed outside the checkout, with its dependencies resolved afresh."""

import json
import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.support import ROOT


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the working tree as it is now."""
    folder = tmp_path_factory.mktemp("source") / "streamfold"
    folder.mkdir()
    for name in ("streamfold", "app", "agents", "tables", "tests", "benchmarks"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "Copy"]):
        call("git", *arguments, cwd=folder)
    return folder


def install(source, folder):
    """The `bin` folder of a new environment that has streamfold and nothing else that it does not ask for."""
    call(find_uv_bin(), "venv", "--python", sys.executable, folder / "venv")
    call(find_uv_bin(), "pip", "install", "--python", folder / "venv", source, cwd=folder)
    return folder / "venv" / "bin"


@pytest.fixture(scope="module")
def installed(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    call(find_uv_bin(), "build", "--wheel", "--python", sys.executable, "--out-dir", folder, repository)
    (wheel,) = folder.glob("*.whl")
    commands = install(wheel, folder)
    lend_kernels(*commands.parent.glob("lib/*/site-packages"))
    return commands


def lend_kernels(site):
    """Saves a minute of compiling what the checkout has compiled. Numba knows a source by its size and time."""
    for source in site.glob("streamfold/**/*.py"):
        own = ROOT / source.relative_to(site)
        for compiled in own.parent.glob(f"__pycache__/{own.stem}.*.nb[ic]"):
            (source.parent / "__pycache__").mkdir(exist_ok=True)
            shutil.copy(compiled, source.parent / "__pycache__")
            shutil.copystat(own, source)


def test_an_install_from_git_is_the_same_as_from_the_wheel(installed, repository, tmp_path):
    def contents(commands):
        (site,) = commands.parent.glob("lib/*/site-packages")
        files = [path for path in site.glob("streamfold/**/*") if path.is_file() and "__pycache__" not in path.parts]
        names = {path.name for path in [*site.iterdir(), *commands.iterdir()]} - {"__pycache__"}
        return names, {path.relative_to(site): path.read_bytes() for path in files}

    from_git = install(f"git+{repository.as_uri()}", tmp_path)
    assert "Usage" in call(from_git / "streamfold", "--help", cwd=tmp_path)
    assert contents(from_git) == contents(installed)


def test_nothing_is_installed_under_another_projects_name(installed, tmp_path):
    names = [
        "app",
        "agents",
        "tables",
        "tests",
        "benchmarks",
        "streamfold.app",
        "streamfold.agents",
        "streamfold.tables",
    ]
    program = f"from importlib.util import find_spec; print(*filter(find_spec, {names}))"
    assert call(installed / "python", "-c", program, cwd=tmp_path).split() == names[5:]


def test_the_demo_runs(installed, tmp_path):
    result = json.loads(call(installed / "streamfold", "demo", "--tuples", 30_000, "--json", cwd=tmp_path))
    assert result["tuples"] == 30_000 and result["clusters"] > 0
    assert (tmp_path / "streamfold-demo" / "report.html").stat().st_size > 10_000


def test_a_worker_archives_a_topic(installed, broker, name, tmp_path):
    (tmp_path / "in.jsonl").write_text("".join(f"[{i % 7}, {i % 11}, {i}]\n" for i in range(500)))
    command, on = installed / "streamfold", ["--broker", broker.address]
    call(command, "send", "in.jsonl", *on, "--topic", f"{name}.in", cwd=tmp_path)
    flags = [*on, "--topic", f"{name}.in", "--name", name, "--web-port", "0", "--flush-after", "1s"]
    with (
        (tmp_path / "log").open("w") as log,
        subprocess.Popen([command, "worker", *flags], cwd=tmp_path, stderr=log) as worker,
    ):
        try:
            pulled = call(command, "pull", *on, "--name", name, "--out", "copy", "--wait", 200, "--json", cwd=tmp_path)
        finally:
            worker.terminate()
    assert json.loads(pulled)["tuples"] == 500
    assert worker.returncode == 0, (tmp_path / "log").read_text()
