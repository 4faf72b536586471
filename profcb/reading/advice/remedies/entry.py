"""What a remedy is, and how one is matched against a symptom's facts."""

import re
import string
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias

from profcb.reading.advice.node import Facts

# Advice that can alter training says so in these words.
LEARNS = "what the model learns"
ALWAYS = ""

# For each fact: True or False for whether it is set, a pattern to find in it, or a tuple of its
# allowed values. A pattern's named groups become facts too.
Conditions: TypeAlias = Mapping[str, bool | str | tuple[object, ...]]


class Aside(NamedTuple):
    """A sentence that is added where it applies."""

    when: Conditions
    words: str = ""
    changes: str | None = None


class Setting(NamedTuple):
    """A change that `profcb tune` can make. A value in braces is the fact of that name."""

    name: str
    value: bool | int | str = True


class At(Enum):
    """The line at which a fix is made."""

    LINE = auto()  # the finding's own
    STAGE = auto()  # that adds the stage which runs the finding's line
    COMPILE = auto()
    OPTIMIZER = auto()  # that makes it
    LOOP = auto()  # that calls `fit`


@dataclass(frozen=True)
class Remedy:
    name: str  # also that of its proof in benchmarks/remedies
    kinds: tuple[str, ...]
    title: str  # the fault, for the manual
    words: str  # facts go in braces, here and in `fix`
    when: Conditions = field(default_factory=dict)
    fix: str | None = None  # `...` stands for the user's own arguments
    # Factors of the seconds at stake, each a number or a fact. None promises nothing.
    saves: tuple[float | str, ...] | None = (1.0,)
    changes: str | None = None  # when it changes what is learned: ALWAYS, or "if ..."
    also: tuple[Aside, ...] = ()
    setting: Setting | None = None
    fix_at: At | None = None  # None where the run does not show that line
    is_for_all_lines: bool = False  # of the node, if any costly one meets the conditions

    @property
    def named_facts(self) -> set[str]:
        """Those that its words, its fix and its gain need."""
        fields = string.Formatter().parse(f"{self.words} {self.fix}")
        factors = (each for each in self.saves or () if isinstance(each, str))
        return {*(name for _, name, _, _ in fields if name), *factors}

    @property
    def removes_all(self) -> bool:
        """Of the node's seconds, except what the first epoch still pays."""
        return self.saves in ((1.0,), ("later_epochs_share",))


class Advice(NamedTuple):
    remedy: Remedy
    words: str
    fix: str | None
    saves: float | None
    changes_learning: bool
    setting: Setting | None


def matched(when: Conditions, facts: Facts) -> dict[str, Any] | None:
    """The facts, with those that the patterns have found; None unless all conditions hold."""
    known = dict(facts)
    for name, wanted in when.items():
        value = facts.get(name)
        if isinstance(wanted, str):
            if value is None or not (found := re.search(wanted, str(value))):
                return None
            known |= {group: text for group, text in found.groupdict().items() if text}
        elif (value not in wanted) if isinstance(wanted, tuple) else (bool(value) != wanted):
            return None
    return known


def sentence_on_learning(changes: str) -> str:
    return f"This changes {LEARNS}{' ' if changes else ''}{changes}."


def applied(remedy: Remedy, facts: Facts, share: float) -> Advice:
    """`share` is how much of the node's seconds the remedy is for."""
    parts = [Aside({}, remedy.words, remedy.changes), *remedy.also]
    said = [each for each in parts if matched(each.when, facts) is not None]
    sentences = []
    for each in said:
        sentences.append(each.words.format_map(facts))
        if each.changes is not None:
            sentences.append(sentence_on_learning(each.changes))
    for factor in remedy.saves or ():
        share *= facts[factor] if isinstance(factor, str) else factor
    setting = remedy.setting
    if setting and isinstance(setting.value, str) and setting.value.startswith("{"):
        setting = setting._replace(value=facts[setting.value.strip("{}")])
    return Advice(
        remedy,
        " ".join(filter(None, sentences)),
        remedy.fix and remedy.fix.format_map(facts),
        None if remedy.saves is None else share,
        any(each.changes is not None for each in said),
        setting,
    )
