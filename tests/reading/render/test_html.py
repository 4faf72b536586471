"""The pages, in real Chromium."""

import json

import pytest

import profcb
from profcb.reading.render.html import tuning_page
from profcb.reading.render.wording import MEANINGS
from profcb.reading.results.tuning import OUT_OF_TIME, PLAN
from profcb.store.vocabulary import LINE_PARTS, PARTS, RUN_PARTS
from tests.support import processes
from tests.support.built import BuiltTrace
from tests.support.reports import ODD_NAMES


@pytest.fixture(scope="module")
def browser():
    with processes.chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def page(browser):
    """One for all tests, since a new one takes a second."""
    return browser.new_page()


@pytest.fixture
def show(page, cli, tmp_path):
    """Opens what a command writes, and fails on any request or script error."""
    surprises, path = [], tmp_path / "page.html"
    listeners = {
        "request": lambda r: r.url == path.as_uri() or surprises.append(r.url),
        "pageerror": lambda error: surprises.append(error),
        "console": lambda message: surprises.append(message),
    }

    def open_page(*command, color_scheme="light", viewport=None):
        assert cli(*command, "-o", path).returncode == 0
        page.emulate_media(color_scheme=color_scheme)
        page.set_viewport_size(viewport or {"width": 1280, "height": 720})
        page.goto(path.as_uri())
        return page

    for event, listener in listeners.items():
        page.on(event, listener)
    yield open_page
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert surprises == []


def cut_off(page):
    """The names and numbers that do not show whole."""
    return page.evaluate(
        """[...document.querySelectorAll("td, .number, .row > :first-child, .lanes b, code")]
        .filter((e) => e.checkVisibility() && (e.getBoundingClientRect().right > innerWidth
            || e.clientWidth && e.scrollWidth > e.clientWidth + 1))
        .map((e) => e.textContent)"""
    )


def saved_with(source, folder, **keys):
    (path := folder / "saved.json").write_text(json.dumps(profcb.analyze(source).to_dict() | keys))
    return path


def test_the_verdict_comes_first_and_bars_are_to_scale(show, slow_fit):
    page, report = show("report", slow_fit), profcb.analyze(slow_fit)
    assert page.inner_text("h1") == "Input-bound." and "slow_load" in page.inner_text("article")
    assert page.locator("h2").first.inner_text() == "Your code"
    page.click("nav a[href='#about-steps']")
    bars = page.locator(".bars").first.locator(".bar .input").all()
    waits = [step.breakdown_ms["input"] for step in report.steps]
    scales = [bar.bounding_box()["width"] / ms for bar, ms in zip(bars, waits, strict=True)]
    assert scales == pytest.approx([scales[0]] * 5, rel=0.01)


def test_ops_sort_both_ways(show, slow_fit):
    page = show("report", slow_fit)
    page.click("nav a[href='#about-ops']")
    counts = sorted(op.count for op in profcb.analyze(slow_fit).ops)
    for expected in (counts[::-1], counts):
        page.click("#ops th:has-text('count')")
        assert list(map(int, page.locator("#ops td:nth-child(3)").all_inner_texts())) == expected


@pytest.mark.parametrize(("scheme", "bright"), [("light", True), ("dark", False)])
def test_light_and_dark_at_phone_width(show, slow_fit, fast_fit, scheme, bright):
    for command in (["report", slow_fit], ["compare", slow_fit, fast_fit]):
        page = show(*command, color_scheme=scheme, viewport={"width": 360, "height": 700})
        page.evaluate("document.querySelectorAll('details').forEach((e) => (e.open = true))")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert cut_off(page) == []
        red = page.evaluate("+getComputedStyle(document.body).backgroundColor.match(/\\d+/)")
        assert (red > 128) == bright


def test_names_stay_text(show, odd_names):
    page = show("report", odd_names)
    page.click("nav a[href='#about-spans']")
    shown = page.locator("#spans td:first-child").all_inner_texts()
    assert set(shown) == {"tick", *(name.replace("\x1b", "\\x1b") for name in ODD_NAMES)}
    assert page.locator("img").count() == 0 and page.title().startswith("profcb")


def test_inline_views_leave_the_notebooks_page_alone(browser, slow_fit, fast_fit):
    page, style = browser.new_page(), "getComputedStyle(document.querySelector('h1')).fontSize"
    page.set_content("<h1>mine</h1>")
    before = page.evaluate(style)
    views = profcb.analyze(slow_fit), profcb.compare(slow_fit, fast_fit)
    page.set_content("<h1>mine</h1>" + "".join(view._repr_html_() for view in views))
    assert page.evaluate(style) == before and page.locator("h1").count() == 1
    assert page.frames[1].inner_text("h1") == "Input-bound."
    assert "faster" in page.frames[2].inner_text("h1")


def test_the_timeline_is_to_scale_and_names_what_is_pointed_at(show, slow_fit):
    page = show("report", slow_fit)
    titles = page.locator("#about-capture h3").all_inner_texts()
    assert "A typical captured step" in titles[0] and "The slowest captured step" in titles[1]
    figure = page.locator(".timeline").first
    assert {"step", "Python", "input: Map"} <= set(figure.locator("b").all_inner_texts())
    lane = figure.locator(".lane").first
    waiting = max(lane.locator(".input").all(), key=lambda bar: bar.bounding_box()["width"])
    assert waiting.bounding_box()["width"] > 0.7 * lane.bounding_box()["width"]  # 40 of about 43 ms
    waiting.hover()
    assert figure.locator("figcaption").inner_text().startswith("input: ")


def test_the_run_shows_its_epochs_a_stall_and_the_window(show, slow_fit, tmp_path):
    saved = profcb.analyze(slow_fit).to_dict()
    epochs = [{"epoch": n, "wall_s": n, "parts_s": {"steps": n}} for n in (1, 2, 3, 4)]
    stalls = [{"step": 31, "wall_ms": 900, "python": "save (train.py:9)"}]
    stalls.append({"step": 35, "wall_ms": 225, "python": None})
    saved["run"] |= {"epochs": epochs, "epoch_count": 4, "step_count": 40, "stalls": stalls}
    (path := tmp_path / "saved.json").write_text(json.dumps(saved | {"paths": ["gone"]}))
    chart = show("report", path).locator("#course")
    heights = [bar.bounding_box()["height"] for bar in chart.locator(".course .steps").all()]
    assert heights == pytest.approx([heights[0] * n for n in (1, 2, 3, 4)], rel=0.02)
    whole = chart.bounding_box()
    for mark, share in ((".stall", 30 / 40), (".window", 3 / 40)):
        left = chart.locator(f".course {mark}").first.bounding_box()["x"] - whole["x"]
        assert left / whole["width"] == pytest.approx(share, abs=0.01)
    long, short = chart.locator(".course .stall").all()
    assert "save (train.py:9)" in long.get_attribute("title")
    assert long.bounding_box()["height"] == pytest.approx(4 * short.bounding_box()["height"])
    assert chart.locator(".axis").inner_text().split() == ["epoch", "1", "2", "3", "4"]


@pytest.mark.long
def test_ten_thousand_ops_open_and_their_layers_fold(show, tmp_path):
    trace = BuiltTrace().step(1, 0, 1000).add("EagerExecute", 0, 1000)
    for n in range(10_000):
        name = f"net/block{n % 20}/layer{n % 100}/MatMul_{n}:MatMul"
        trace.add(name, n / 10, 0.1, "tf_Compute")
    page = show("report", trace.save(tmp_path), viewport={"width": 360, "height": 700})
    assert page.evaluate("document.querySelectorAll('*').length") < 20_000
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.click("nav a[href='#about-ops']")
    page.fill("#about-ops input", "matmul_9999")
    assert page.locator("#ops tbody td:first-child").all_inner_texts() == [
        "net/block19/layer99/MatMul_9999"
    ]
    assert cut_off(page) == []
    block = page.locator("#tree details").last
    assert (
        "5%" in block.locator("summary").inner_text()
        and not block.locator("div").first.is_visible()
    )
    block.locator("summary").click()
    assert block.locator("div").first.is_visible()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_tuning_has_a_page(browser, scheme):
    tuning = PLAN.decode((processes.ROOT / "tests" / "stored" / "plan-schema-1.json").read_bytes())
    page = browser.new_page(color_scheme=scheme, viewport={"width": 360, "height": 700})
    page.set_content(tuning_page(tuning))
    assert "times as fast" in page.inner_text("h1") and tuning.changes[0].code in page.inner_text(
        "article"
    )
    assert "95% interval" in page.inner_text("h1")
    trials = page.locator("#trials tbody tr").all_inner_texts()
    page.click("#trials th:has-text('speedup')")
    assert page.locator("#trials tbody tr").all_inner_texts() == trials
    assert len(trials) == sum(trial.reason != OUT_OF_TIME for trial in tuning.trials)
    page.locator("button.copy").first.click()
    page.evaluate("document.body.append(document.createElement('textarea'))")
    page.press("textarea", "ControlOrMeta+V")
    assert page.input_value("textarea") == tuning.changes[0].code
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


SCRIPT = """\
KEY = "a-long-string-that-is-secret"  # and its comment
rows = load()
TEXT = '''
also secret
'''
"""


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_line_stands_in_its_context_with_its_finding(show, slow_fit, tmp_path, is_edited):
    (script := tmp_path / "train.py").write_text("\n" * is_edited + SCRIPT)
    line = {"file": str(script), "line": 2, "function": "<module>", "code": "rows = load()"}
    lines = [line | {"seconds": 4, "parts_s": {"python": 3, "waiting": 1}}]
    finding = {"kind": "slow_python", "subject": "load", "evidence": "Slow.", "advice": ""}
    findings = [finding | {"file": str(script), "line": 2}]
    page = show("report", saved_with(slow_fit, tmp_path, lines=lines, findings=findings))
    context = ['KEY = "..."', "rows = load()", "TEXT = '''", "..."]
    shown = page.locator(".line code").all_inner_texts()
    assert shown == (["rows = load()"] if is_edited else context)
    assert "secret" not in page.content()
    assert "Slow." in page.inner_text(".costly + article")
    python, waiting = (bar.bounding_box()["width"] for bar in page.locator(".line .bar *").all())
    assert python == pytest.approx(3 * waiting, rel=0.01)


def test_a_short_event_has_its_own_length_and_the_keyboard_reaches_it(show, tmp_path):
    trace = BuiltTrace().step(1, 0, 300).add("EagerExecute", 0, 300)
    trace.add("net/wide/MatMul:MatMul", 0, 100, "tf_Compute")
    trace.add("net/tiny/Relu:Relu", 200, 0.01, "tf_Compute")
    figure = show("report", trace.save(tmp_path)).locator(".timeline").first
    assert figure.locator(".axis span").all_inner_texts() == ["0 ms", "75 ms", "150 ms", "225 ms"]
    lane = figure.get_by_label("layers")
    lane.focus()
    assert figure.locator("figcaption").inner_text() == "wide forward: 100.00 ms"
    lane.press("ArrowRight")
    assert figure.locator("figcaption").inner_text() == "tiny forward: 0.0100 ms"


def test_a_kernel_has_a_short_name_its_whole_one_on_demand_and_a_total(show, tmp_path):
    name = f"void Eigen::MetaKernel<{'Eigen::Map<float>, ' * 80}Eigen::scalar_max_op<float>>(long)"
    trace = BuiltTrace().step(1, 0, 20).add("EagerExecute", 0, 20)
    trace.kernel(name, 2, 3, launched=1, tf_op="net/a/Relu:Relu")
    trace.kernel(name, 6, 4, launched=1, tf_op="net/b/Relu:Relu")
    page = show("report", trace.save(tmp_path))
    page.click("nav a[href='#about-kernel_totals']")
    row = page.locator("#kernel_totals tbody tr")
    assert row.inner_text().split() == ["MetaKernel<max>", "2", "7.00", "100%"]
    row.locator("summary").click()
    assert name in row.inner_text() and cut_off(page) == []


def test_each_part_is_explained_and_has_a_colour_of_its_own(show, slow_fit):
    parts = sorted({*PARTS, *RUN_PARTS, *LINE_PARTS, "forward", "backward"})
    assert sorted(MEANINGS) == parts
    page = show("report", slow_fit)
    assert MEANINGS["input"] in page.inner_text("#about-capture")
    things = [part for part in parts if part != "host"] + ["stall", "busy"]  # `host` is Python
    colours = page.evaluate(
        """(names) => names.map((className) => getComputedStyle(
            Object.assign(document.body.appendChild(document.createElement("i")), {className})
        ).backgroundColor)""",
        things,
    )
    assert len(set(colours) - {"rgba(0, 0, 0, 0)"}) == len(things)


def test_a_gpus_busy_share_is_drawn_over_the_run(show, slow_fit, tmp_path):
    gpus = [{"name": "T4", "busy_share": 0.5, "stretches": [0.25, 0.75]}]
    run = profcb.analyze(slow_fit).to_dict()["run"] | {"gpus": gpus}
    chart = show("report", saved_with(slow_fit, tmp_path, run=run)).locator(".gpu .course")
    heights = [bar.bounding_box()["height"] for bar in chart.locator("span").all()]
    whole = chart.bounding_box()["height"]
    assert heights == pytest.approx([0.25 * whole, 0.75 * whole], rel=0.01)


@pytest.mark.parametrize("options", [[], ["--whole-run"]])
def test_a_comparisons_bars_are_as_long_as_its_headline_says(show, slow_fit, fast_fit, options):
    page = show("compare", *options, slow_fit, fast_fit)
    said, compared = page.inner_text("h1").split(), profcb.compare(slow_fit, fast_fit)
    before, after = compared.before_ms, compared.after_ms
    if options:
        before, after = compared.run.before_s, compared.run.after_s
    assert (said[0], said[2]) == (f"{before:.1f}", f"{after:.1f}")
    lengths = [
        sum(part.bounding_box()["width"] for part in bar.locator("span").all())
        for bar in page.locator(".bars .bar").all()
    ]
    assert lengths[1] / lengths[0] == pytest.approx(after / before, abs=0.02)
    assert lengths[0] == pytest.approx(page.locator(".bar").first.bounding_box()["width"], abs=1)
    assert page.locator("p code").all_inner_texts() == [str(slow_fit), str(fast_fit)]
