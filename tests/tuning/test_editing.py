"""Edits in source as people lay it out, and patches as git takes them."""

import subprocess
import textwrap

import pytest

from profcb.errors import UnsuitableError
from profcb.tuning import editing, patches
from profcb.tuning.edits import Append, AppendToData, AtTop, SetArgument, Site


@pytest.fixture(autouse=True)
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path.resolve() / "my train.py"


def site(script, called, line):
    return Site(called, str(script), line)


def after(script, source, *edits):
    script.write_text(textwrap.dedent(source))
    sources, left_out = editing.edited({"change": edits})
    return left_out.get("change") or sources[str(script)].decode()


@pytest.mark.parametrize(
    ("before", "wanted"),
    [
        ("m.compile()", "m.compile(fast=True)"),
        ("m.compile('sgd', 'mse')  # why", "m.compile('sgd', 'mse', fast=True)  # why"),
        ("m.compile(fast = False, a=1)", "m.compile(fast = True, a=1)"),
        ("m.compile(a, **more)", "m.compile(a, fast=True, **more)"),
        ("m.compile(\n  a,\n  b,  # of b\n)", "m.compile(\n  a,\n  b,  # of b\n  fast=True,\n)"),
        ("m.compile(\n  a, b\n)", "m.compile(\n  a, b, fast=True\n)"),
    ],
)
def test_an_argument_fits_into_the_layout(script, before, wanted):
    assert after(script, before, SetArgument(site(script, "compile", 1), "fast", "True")) == wanted


@pytest.mark.parametrize(
    ("before", "lines", "wanted"),
    [
        (
            "d = d.shuffle(n, seed=1).map(f).batch(2)\n",
            (1, 1),
            "d = d.map(f).cache().shuffle(n, seed=1).batch(2)\n",
        ),
        (
            "d = (\n  d\n  .shuffle(9)\n  .map(f)  # slow\n)\n",
            (3, 4),
            "d = (\n  d\n  .map(f).cache().shuffle(9)  # slow\n)\n",
        ),
        ("d = d.shuffle(9)\nd = d.map(f)\n", (1, 2), "d = d.map(f).cache().shuffle(9)\n"),
        ("d = d.shuffle(9)  # mix\nd = d.map(f)\n", (1, 2), "lose a comment"),
        ("if t:\n  d = d.shuffle(9)\nd = d.map(f)\n", (2, 3), "would have to move"),
        ("d = d.shuffle(len(d))\nd = d.map(f)\n", (1, 2), "would have to move"),
        ("s = d.shuffle(9)\na = s.map(f)\nb = s.take(3)\n", (1, 2), "would have to move"),
        ("d = d.shuffle(9)\nuse(d)\nd = d.map(f)\n", (1, 3), "would have to move"),
    ],
)
def test_a_shuffle_moves_only_where_that_is_safe(script, before, lines, wanted):
    edit = Append(site(script, "map", lines[1]), ".cache()", (site(script, "shuffle", lines[0]),))
    found = after(script, before, edit)
    assert found == wanted if wanted.endswith("\n") else wanted in found


def test_two_calls_on_a_line_are_told_apart_by_their_ends(script):
    source, first = "d = é.map(f).map(g)", site(script, "map", 1)
    assert "no single call" in after(script, source, Append(first, ".cache()"))
    edit = Append(first._replace(end=(1, 13)), ".cache()")
    assert after(script, source, edit) == "d = é.map(f).cache().map(g)"


def test_statements_go_where_they_are_needed(script):
    source = '"""Doc."""\nimport keras\ndef main():\n    # go\n    m.fit(a if b else c)\n'
    edits = [
        AtTop(site(script, "", 1), ("import os",)),
        AtTop(site(script, "", 1), ("choose()",), after=("keras", "tensorflow")),
        AppendToData(site(script, "fit", 5), ".with_options(o)", ("o = 1",)),
    ]
    assert after(script, source, *edits) == (
        '"""Doc."""\nimport os\nimport keras\nchoose()\n'
        "def main():\n    # go\n    o = 1\n    m.fit((a if b else c).with_options(o))\n"
    )


@pytest.mark.parametrize(
    "source",
    [
        "import keras\nimport numpy\nHERE\nm.fit(d)\nimport matplotlib\n",
        "import tensorflow\nHERE\nm.fit(d)\nfrom tensorflow.keras import ops\n",
        "import os\nhide_gpus()\nimport tensorflow as tf\nHERE\nm.fit(d)\nimport pandas\n",
        "import os\nset_backend()\nfrom models import build\nHERE\nbuild()\n",
    ],
)
def test_a_choice_for_keras_comes_after_its_import_and_before_the_model(script, source):
    edit = AtTop(site(script, "", 1), ("choose()",), after=("keras", "tensorflow"))
    assert after(script, source.replace("HERE\n", ""), edit) == source.replace("HERE", "choose()")


@pytest.mark.parametrize(
    "saved",
    [
        b"# caf\xc3\xa9\nm.fit(d)\nend()\n",
        b"\xef\xbb\xbf# caf\xc3\xa9\r\nm.fit(d)\r\nend()\r\n",
        b"# coding: latin-1\nm.fit(d)  # caf\xe9",
        b"if 1:\x0c\n\tm.fit(d)  \r\n\tend()\n",
    ],
)
def test_git_takes_the_patch_and_nothing_else_changes(script, saved):
    script.write_bytes(saved)
    sources, _ = editing.edited(
        {"prefetch": [AppendToData(site(script, "fit", 2), ".prefetch(1)")]}
    )
    patch, wanted = patches.diff(sources), saved.replace(b"(d)", b"(d.prefetch(1))")
    assert patches.applied(patch) == {str(script): wanted} and script.read_bytes() == saved
    subprocess.run(["git", "apply"], input=patch, check=True)
    assert script.read_bytes() == wanted


@pytest.mark.parametrize(
    ("patch", "said"),
    [
        (b"words", "valid patches|unrecognized"),
        (b"--- a/t.py\n+++ b/t.py\n@@ -1 +1 @@\n-other\n+new\n", "does not apply"),
        (b"--- a/absent.py\n+++ b/absent.py\n@@ -1 +1 @@\n-old\n+new\n", "files that exist"),
    ],
)
def test_a_patch_that_does_not_fit_is_refused(tmp_path, patch, said):
    (tmp_path / "t.py").write_text("old\n")
    with pytest.raises(UnsuitableError, match=said):
        patches.applied(patch)
