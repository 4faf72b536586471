"""The entries themselves, and what they make of lines as people write them."""

import string

import pytest

from benchmarks.remedies import UNPROVED, proofs
from profcb.reading.advice.remedies import REMEDIES
from profcb.store.run_record import Location
from profcb.tuning.candidates import CANDIDATES, SAME_AS
from tests.support import manual
from tests.support.built_trees import Job

NAMES = [each.name for each in REMEDIES]


def test_each_remedy_has_a_name_and_a_proof_of_its_own():
    assert len(set(NAMES)) == len(NAMES)
    assert sorted(NAMES) == sorted([*proofs(), *UNPROVED])


def test_the_manual_has_each_remedy_as_it_is():
    page = manual.PAGE.read_text(encoding="utf-8")
    assert page == manual.text()
    assert all(manual._cell(each.title) in page for each in REMEDIES)


def test_each_setting_is_one_that_the_tuner_has():
    names = {each.setting.name for each in REMEDIES if each.setting}
    assert names and {SAME_AS.get(name, name) for name in names} <= set(CANDIDATES)


def test_each_fact_that_a_remedy_names_is_measured_somewhere():
    source = "".join(path.read_text() for path in (manual.ROOT / "profcb").rglob("*.py"))
    measured = "".join(
        path.read_text()
        for path in (manual.ROOT / "profcb/reading/advice").rglob("*.py")
        if path.parent.name != "remedies" or path.name == "__init__.py"
    )
    options = source.partition("_COSTLY_OPTIONS = (")[2].partition(")")[0]
    for remedy in REMEDIES:
        texts = [remedy.words, remedy.fix or "", *(each.words for each in remedy.also)]
        facts = {name for text in texts for _, name, _, _ in string.Formatter().parse(text) if name}
        facts |= {name for each in (remedy, *remedy.also) for name in each.when}
        facts |= {each for each in remedy.saves or () if isinstance(each, str)}
        known = f"{measured} {remedy.when}".replace("(?P<", '"').replace(">", '"')
        unknown = {name for name in facts if f'"{name}"' not in known and name not in options}
        assert not unknown, remedy.name


DEQUE, LIST = "collections.deque", "list"


@pytest.mark.parametrize(
    ("code", "call", "made_by", "advice"),
    [
        ("scores = np.append(scores, logits, axis=0)", "numpy.append", {}, "all of `scores`"),
        ("self.x = tf.concat([self.x, new], 0)", "tensorflow.concat", {}, "all of `self.x`"),
        ("batch = np.concatenate([left, right])", "numpy.concatenate", {}, None),
        ("past = np.vstack((row, past[:-1]))", "numpy.vstack", {}, "all of `past`"),
        ("x = np.append(new, x)", "numpy.append", {}, "all of `x`"),
        ("x = tf.concat(axis=0, values=[x, y])", "tensorflow.concat", {}, "all of `x`"),
        ("x = np.stack([read(f) for f in files[idx]])", "numpy.stack", {}, None),
        ("x = np.concatenate(parts, axis=0)", "numpy.concatenate", {}, None),
        ("y = np.concatenate([y for x, y in pairs], axis=0)", "numpy.concatenate", {}, None),
        ("images = np.stack(images, axis=0)", "numpy.stack", {}, None),
        ("log = pd.concat([log, row])", "pandas.concat", {}, "one DataFrame"),
        ("rows = df[df.user == user]", "pandas.OpsMixin.__eq__", {}, "Group `df`"),
        ("y = table.iloc[i]['y']", "pandas._LocationIndexer.__getitem__", {}, "to_numpy"),
        ("picked = [self.memory[i] for i in ids]", None, {"memory": DEQUE}, "Keep `self.memory`"),
        ("picked = random.sample(memory, 32)", "random.sample", {"memory": DEQUE}, "deque"),
        ("picked = [memory[i] for i in ids]", None, {"memory": LIST}, None),
        ("if word in vocabulary:", None, {"vocabulary": LIST}, "`vocabulary` from its start"),
        ("for word in vocabulary:", None, {"vocabulary": LIST}, None),
        ("yield jnp.array(rows), y", "jax.numpy.array", {}, "NumPy array"),
        ("x = images.astype('float32')[ids]", None, {}, "all of `images`"),
        ("x = images[ids].astype('float32')", None, {}, None),
        ("batch = load_batch(step)", None, {}, None),
        ("rows = table[ids]", "h5py.Dataset.__getitem__", {}, "into memory"),
        ("table[at] = row", "h5py.Dataset.__setitem__", {}, None),
    ],
)
def test_a_line_gets_the_remedy_that_fits_it_or_none(tmp_path, code, call, made_by, advice):
    job = Job(steps=5)
    job.python(4, 7, code, call, made_by=made_by)
    (found,) = job.findings(tmp_path)
    assert (found.file, found.line) == ("train.py", 7) and "None" not in found.evidence
    assert (
        advice in found.advice if advice else (found.advice, found.changes_learning) == ("", None)
    )


@pytest.mark.parametrize(
    ("code", "loop", "depth", "advice"),
    [
        ("m = load_model(PATH)", "for k in range(5):", 1, "load it once"),
        ("m = load_model(f'fold{k}.h5')", "for k in range(5):", 1, None),
        ("for x, y in data.take(1):", "for x, y in data.take(1):", 2, "Call it once"),
        ("for x, y in data.take(1):", "for x, y in data.take(1):", 1, None),
    ],
)
def test_only_what_is_done_again_is_told_to_be_done_once(tmp_path, code, loop, depth, advice):
    job = Job(steps=1, outside=4)
    line = Location("<module>", "train.py", 7, code, loop=6, depth=depth, loop_code=loop)
    job.add(4, "python", [line], during="outside", loop=None, steps=1)
    (found,) = job.findings(tmp_path)
    assert advice in found.advice if advice else not found.advice
