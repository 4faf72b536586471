"""`make test-versions` and `make test-install`."""

from __future__ import annotations

import os
import shlex
import shutil
import tempfile
from pathlib import Path

import nox
from nox.command import CommandFailed

ROOT = Path(__file__).parent
nox.options.default_venv_backend = "uv|virtualenv"
nox.options.error_on_missing_interpreters = True

# The oldest row also holds each of our own dependencies at its declared floor.
FLOORS = [
    "jinja2==3.1.*",
    "libcst==1.1.*",
    "msgspec==0.19.*",
    "numpy==1.26.*",
    "protobuf==4.25.*",
    "psutil==5.9.*",
    "rich==13.7.*",
    "tqdm==4.66.*",
]
COLAB = ["keras==3.13.2", "numpy==2.1.3", "protobuf==5.29.6", "psutil==5.9.5", "setuptools<81"]
# xprof cannot be installed beside TensorFlow 2.15, so the tests that ask it skip there.
# TensorBoard 2.19 needs pkg_resources, which newer setuptools lack.
VERSIONS = [
    nox.param("3.10", ["tensorflow==2.15.*", *FLOORS], id="tf2.15"),
    nox.param("3.12", ["tensorflow==2.19.*", "tf-keras", "xprof", "setuptools<81"], id="tf2.19"),
    nox.param("3.13", ["tensorflow==2.20.0", "tf-keras==2.20.1", *COLAB], id="colab"),
    nox.param("3.13", ["tensorflow", "tf-keras", "xprof"], id="newest"),
]
UNDER_XLA = ["tests/recording/hooks/keras", "tests/recording/frameworks/test_platforms.py"]
JAX_VERSIONS = [
    nox.param("3.13", ["jax==0.7.2", *COLAB], id="colab"),
    nox.param("3.13", [], id="newest"),
]


@nox.session
@nox.parametrize("python,packages", VERSIONS)
def tests(session: nox.Session, packages: list[str]) -> None:
    """The whole suite on one TensorFlow."""
    session.install("--editable", ".[tensorflow,test]", *packages)
    # The long tests need the machine to themselves.
    parts = [["-m", "not long", "--numprocesses=3", "--dist=loadfile"], ["-m", "long"]]
    if session.name.endswith("(colab)"):
        parts.append(["--xla", *UNDER_XLA])
    failed = []
    for part in parts:
        try:
            session.run("pytest", *part, *session.posargs)
        except CommandFailed:
            failed.append(shlex.join(part))
    if failed:
        session.error(f"These parts failed: {'; '.join(failed)}")


@nox.session
@nox.parametrize("python,packages", JAX_VERSIONS)
def jax(session: nox.Session, packages: list[str]) -> None:
    """The tests of JAX, with no TensorFlow."""
    session.install("--editable", ".[jax]", "pytest", "joblib", "cloudpickle", *packages)
    session.run("pytest", "--confcutdir=tests/on_jax", "tests/on_jax", *session.posargs)


@nox.session(python="3.12")
def torch(session: nox.Session) -> None:
    """Keras on PyTorch."""
    session.install("--editable", ".", "keras", "torch", "pytest")
    session.run("pytest", "--confcutdir=tests/on_torch", "tests/on_torch", *session.posargs)


@nox.session
@nox.parametrize("source", ["wheel", "sdist", "git"], ids=["wheel", "sdist", "git"])
def install(session: nox.Session, source: str) -> None:
    """Install the last commit into a clean environment, and run the demo outside the checkout."""
    with tempfile.TemporaryDirectory() as scratch, session.chdir(scratch):
        requirement = f"git+{ROOT.as_uri()}"
        if source != "git":
            session.install("build")
            session.run("git", "clone", "--quiet", str(ROOT), "clone", external=True)
            session.run("python", "-m", "build", f"--{source}", "-o", "dist", "clone", silent=True)
            shutil.rmtree("clone")
            requirement = Path(scratch, "dist", os.listdir("dist")[0]).as_uri()
        session.install(f"profcb[tensorflow] @ {requirement}")
        session.run("profcb", "demo")
        session.run("profcb", "report", "logs/demo/before", "-o", "report.html")
