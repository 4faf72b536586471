"""Reports and comparisons as one self-contained page."""

import functools
import html
import os
from typing import Any

import jinja2

from profcb.reading.render import charts, excerpts, tuning, views, wording
from profcb.reading.render.terminal import visible
from profcb.reading.results.comparison import Comparison
from profcb.reading.results.report import Report
from profcb.reading.results.tuning import Tuning
from profcb.store.formats import dump
from profcb.store.notes import Note
from profcb.store.vocabulary import PARTS, RUN_PARTS

_DRAWN_ROWS = 200  # the others wait in the page, for the filter and for sorting


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("profcb.reading.render"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_spell_controls,
    )
    environment.globals.update(wording=wording, views=views, DRAWN_ROWS=_DRAWN_ROWS)
    environment.filters["basename"] = os.path.basename
    return environment


def _spell_controls(value: Any) -> Any:
    return visible(value) if type(value) in (str, Note) else value


def _page(template: str, top: int | None, **values: object) -> str:
    page = _environment().get_template(template).render(top=top, **values)
    return page.encode("ascii", "xmlcharrefreplace").decode()  # so a pipe in any locale carries it


def report_page(report: Report, top: int | None = None) -> str:
    setup = {name: value for name, value in dump(report.setup).items() if value is not None}
    return _page(
        "report.html",
        top,
        report=report,
        tables=views.of_tables(report, narrow=False),
        excerpts=excerpts.excerpts_of(report),
        costly=excerpts.costly(report),
        gpus=charts.gpus_of(report),
        course=charts.course_of(report),
        timelines=charts.steps_of(report),
        tree=charts.tree_of(report),
        setup=setup,
    )


def table_page(report: Report, name: str, top: int | None) -> str:
    table = views.view(report, name, narrow=False)
    return _page("one_table.html", top, report=report, table=table)


def comparison_page(result: Comparison, top: int | None = None) -> str:
    work, before, after = views.equal_work(result)
    if result.run and result.run.judged:
        run, unit = result.run, "s"
        totals = run.before_s, run.after_s
        parts = {row.name: (row.before_s, row.after_s) for row in run.parts}
    else:
        totals, unit = (result.before_ms * before, result.after_ms * after), f"ms {work}"
        parts = {row.name: (row.before_ms * before, row.after_ms * after) for row in result.parts}
    parts = {name: parts[name] for name in (*PARTS, *RUN_PARTS) if any(parts.get(name, ()))}
    tables = views.of_changes(result)
    return _page(
        "comparison.html", top, result=result, tables=tables, totals=totals, parts=parts, unit=unit
    )


def tuning_page(result: Tuning) -> str:
    return _page("tuning.html", None, result=result, words=tuning, table=tuning.table(result))


def framed(page: str) -> str:
    """For a notebook: in a frame, the page's styles and script cannot reach the notebook's."""
    style = "width:100%;height:640px;border:1px solid #8884;border-radius:6px;resize:vertical"
    return (
        f'<iframe title="profcb" sandbox="allow-scripts" style="{style}" '
        f'srcdoc="{html.escape(page)}"></iframe>'
    )
