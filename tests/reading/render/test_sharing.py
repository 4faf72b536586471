"""Markdown, flat metrics, and the command that they name."""

import dataclasses
import html
import re

import markdown as python_markdown
import pytest
from markdown_it import MarkdownIt

import profcb
from profcb.reading.render import markdown
from profcb.reading.tables.findings import Finding
from profcb.reading.tables.lines import Line
from profcb.store.redaction import shown_command
from tests.support.reports import ODD_NAMES

DIALECTS = {
    "TensorBoard's": lambda text: python_markdown.markdown(text, extensions=["tables"]),
    "GitHub's": MarkdownIt("commonmark").enable(["table", "strikethrough"]).render,
}


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("name", [*ODD_NAMES, "__init__", "a `b", "``", "x | `y`", "~~a~~ &lt;"])
def test_names_and_code_stay_text(slow_fit, dialect, name):
    def page(text):
        findings = (Finding("slow_python", text, "It is slow.", "Mend it.", fix=f"f({text})"),)
        lines = (Line("train.py", 3, "main", f"g({text})", 99, {"python": 99}),)
        report = dataclasses.replace(profcb.analyze(slow_fit), findings=findings, lines=lines)
        return DIALECTS[dialect](markdown.summary(report))

    odd = page(name)
    assert re.findall(r"<(?!code)\w+", odd) == re.findall(r"<(?!code)\w+", page("plain"))
    words, name = html.unescape(re.sub(r"<[^>]*>", "", odd)), name.replace("\x1b", "\\x1b")
    assert all(each in words for each in (f"1. {name} (", f"f({name})", f"g({name})"))


def test_a_report_holds_what_a_colleague_needs(cli, slow_fit, tmp_path):
    assert cli("report", slow_fit, "-o", tmp_path / "answer.md").returncode == 0
    text, report = (tmp_path / "answer.md").read_text(), profcb.analyze(slow_fit)
    assert text == cli("report", slow_fit, "--format", "markdown").stdout
    assert f"`{report.run.command}`" in text and f"TensorFlow {report.setup.tensorflow}" in text
    costliest = next(row for row in report.lines if row.file)  # in so short a run, profcb may lead
    assert costliest.code in text and report.findings[0].fix in text


def test_many_findings_and_notes_still_make_sixty_lines(slow_fit, fast_fit):
    report = profcb.analyze(slow_fit)
    report = dataclasses.replace(report, findings=report.findings * 40, warnings=("A\nnote.",) * 9)
    earlier = profcb.analyze(fast_fit)
    change = markdown.comparison(profcb.compare(earlier, report), earlier, report)
    for text in (markdown.summary(report), change):
        assert 55 < len(text.splitlines()) <= 60 and "The full report has" in text


def test_a_comparison_names_its_runs(cli, slow_fit, fast_fit):
    text = cli("compare", slow_fit, fast_fit, "--format", "markdown").stdout
    assert "faster" in text.splitlines()[0] and "| `input` |" in text
    assert f"Before: `{slow_fit}`" in text and f"After: `{fast_fit}`" in text


def test_metrics_are_flat_numbers_with_names_that_trackers_take(slow_fit, slow_fit_ms):
    metrics = profcb.analyze(slow_fit).metrics()
    assert all(re.fullmatch(r"profcb/[\w/]+", k) and type(v) is float for k, v in metrics.items())
    assert metrics["profcb/step_ms"] == pytest.approx(
        (slow_fit_ms[2] + slow_fit_ms[3]) / 2, rel=0.3
    )
    assert "profcb/gpu_busy_share" not in metrics


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ("--epochs 3 -v", "--epochs 3 -v"),
        ("--api-key abc --lr=0.1", "--api-key ... --lr=0.1"),
        ("-token abc -n 3 -1", "-token ... -n 3 -1"),
        ("--password -abc", "--password ..."),
        ("--HF_TOKEN=abc db.password=x", "--HF_TOKEN=... db.password=..."),
        ("https://me:word@example.org/data", "..."),
    ],
)
def test_a_command_loses_what_may_be_secret(arguments, shown):
    command = shown_command(["python", "/home/me/train.py"], arguments.split())
    assert command == f"python train.py {shown}"
