"""What docs/api.md promises: today's code accepts all that a release accepted, and the page is current.

tests/formats/1/api.txt is the output of this file, run as a script by the Python of release 0.1.0 (commit ae74694).
It holds only what the manual shows.
Never edit it to make a test pass: a deliberate change goes in CHANGED.
"""

import argparse
import ast
import contextlib
import dataclasses
import inspect
import io
import re
import typing
from importlib import import_module, resources, util
from pathlib import Path
from unittest import mock

import pytest
import yaml
from needs import require
from pydantic import BaseModel
from support import ROOT

import samrpo
from samrpo.config import Config, MethodConfig
from samrpo.experiments.cli import main

RECORD = ROOT / "tests/formats/1/api.txt"

# Each module's public names, besides those in its __all__.
MODULES = {
    "samrpo": "",
    "samrpo.advantages": "",
    "samrpo.advantages.arrays": "Floats divide",
    "samrpo.advantages.batch": "Batch",
    "samrpo.advantages.groups": "Groups",
    "samrpo.advantages.memory": "Memory",
    "samrpo.advantages.normalise": "standardised",
    "samrpo.advantages.options": "check_number",
    "samrpo.records": "Problem Response",
    "samrpo.rewards.math": "",
    "samrpo.rewards.code": "",
    "samrpo.rewards.tools": "",
    "samrpo.tasks.files": "",
    "samrpo.tasks.sources": "",
    "samrpo.analysis": "",
    "samrpo.analysis.results": "load_results Results Run",
}

# Users receive these classes and never build them, so only these members are public, and not the constructor.
RECEIVED = {
    "Batch": "rewards_NK names objectives weights_K low_K high_K groups centred used_N gradient_products",
    "Groups": "index_N sizes_G sum max per_group centre",
    "Memory": "keep recall average mass",
    "Results": "runs skipped",
    "Run": "id config record status seed steps method gamma metrics scores export",
}

# The trainer's questions about a method. A user only fills in its fields.
INTERNAL = {"Method": "needed_bounds needs_gradients users_stages check_bounds_declared"}

# Today's values of the defaults that were changed on purpose. CHANGELOG.md gives the reason.
CHANGED = {
    "key backend.micro_batch_tokens": "None",
    "key backend.sample_batch_tokens": "None",
    "default backend.sample_batch_tokens": "None",
}


class Source(str):
    """Text that a signature shows without quotes."""

    __repr__ = str.__str__


def signature(function):
    """Return the parameters as source code, without annotations or `self`."""
    fields = dataclasses.fields(function) if dataclasses.is_dataclass(function) else ()
    made = {field.name: field.default_factory() for field in fields if callable(field.default_factory)}
    parameters = []
    for name, parameter in inspect.signature(function).parameters.items():
        default = made.get(name, parameter.default)
        default = Source(default.__name__) if inspect.isfunction(default) else default
        parameters += [parameter.replace(annotation=parameter.empty, default=default)] * (name != "self")
    return str(inspect.Signature(parameters))


def describe_object(name, value):
    """Yield the name and signature of a function, of a class and its members, or a constant's value."""
    if inspect.isclass(value):
        short = value.__name__
        yield name, "received" if short in RECEIVED else signature(value)
        fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        if short in RECEIVED:
            attributes = dir(value(["id"])) if short == "Groups" else dir(value)
            members = {*fields, *attributes} & set(RECEIVED[short].split())
        else:
            members = vars(value).keys() - {*fields, *INTERNAL.get(short, "").split()}
        for member in sorted(member for member in members if not member.startswith("_")):
            found = getattr(value, member, None)
            yield f"{name}.{member}", signature(found) if inspect.isfunction(found) else "attribute"
    elif inspect.isfunction(value):
        yield name, signature(value)
    else:
        yield name, repr(value) if isinstance(value, int | float) else "constant"
        yield from ((f"{name}[{key}]", "choice") for key in (value if isinstance(value, dict) else ()))


def describe_schema(schema, prefix=""):
    """Yield each key of a pydantic model with its default, and each of its literal choices."""
    for name, field in schema.model_fields.items():
        key, origin, arguments = prefix + name, typing.get_origin(field.annotation), typing.get_args(field.annotation)
        sections = [each for each in (field.annotation, *arguments) if isinstance(each, type(BaseModel))]
        default = "required" if field.is_required() else field.get_default(call_default_factory=True)
        yield key, "section" if isinstance(default, BaseModel) else default if field.is_required() else repr(default)
        for section in sections:
            yield from describe_schema(section, f"{key}.NAME." if origin is dict else f"{key}.")
        for literal in (each for each in (field.annotation, *arguments) if typing.get_origin(each) is typing.Literal):
            yield from ((f"{key}={choice}", "choice") for choice in typing.get_args(literal))


def imports():
    for path, names in MODULES.items():
        module = import_module(path)
        for name in [*getattr(module, "__all__", ()), *names.split()]:
            if hasattr(module, name):
                yield from describe_object(f"{path}.{name}", getattr(module, name))


def trl():
    require(util.find_spec("trl"), "TRL is not installed: make install EXTRAS=dev,trl")
    path = "samrpo.integrations.trl"
    yield from describe_object(f"{path}.GRPOTrainer", import_module(path).GRPOTrainer)


def verl():
    require(util.find_spec("verl"), "verl is not installed: make install EXTRAS=dev,verl")
    import_module("samrpo.backends.verl.beside_trl")
    yield from describe_schema(import_module("samrpo.backends.verl.recipe").Settings, "samrpo.")


def flags():
    caught = mock.patch.object(argparse.ArgumentParser, "parse_known_args", autospec=True, side_effect=SystemExit)
    with caught as parse, contextlib.suppress(SystemExit):
        main([])
    yield from describe_parser("samrpo", parse.call_args.args[0])


def describe_parser(command, parser):
    yield command, "command"
    positionals = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                yield from describe_parser(f"{command} {name}", subparser)
        elif not isinstance(action, argparse._HelpAction):
            kind = type(action).__name__.strip("_").removesuffix("Action")
            default = "required" if action.required and action.nargs != "*" else f"default {action.default!r}"
            for flag in action.option_strings or [f"argument{positionals.index(action) + 1}"]:
                yield f"{command} {flag}", f"{kind}, nargs {action.nargs}, {default}"
                yield from ((f"{command} {flag}={choice}", "choice") for choice in action.choices or ())


def keys():
    yield from describe_schema(Config)


def defaults():
    """Yield the settings of a bare `samrpo run`, where conf/ overrides the schema."""

    def flatten(settings, prefix):
        for name, value in settings.items():
            if isinstance(value, dict) and value:
                yield from flatten(value, f"{prefix}{name}.")
            else:
                yield prefix + name, repr(value).replace(f"{Path.cwd()}/", "")

    with contextlib.redirect_stdout(io.StringIO()) as printed:
        main(["run", "--cfg"])
    yield from flatten(yaml.safe_load(printed.getvalue()), "")


def groups():
    for file in sorted(Path(resources.files("samrpo.conf")).glob("*/*.yaml")):
        yield f"{file.parent.name}={file.stem}", "choice"


PARTS = {"import": imports, "trl": trl, "verl": verl, "flag": flags, "key": keys, "default": defaults, "group": groups}


def describe(part):
    return {f"{part} {name}": value for name, value in PARTS[part]()}


def released(part):
    return dict(line.split(": ", 1) for line in RECORD.read_text().splitlines() if line.startswith(f"{part} "))


def parameters_of(text):
    """Return a signature's positional parameters, in order, and the set of its others."""
    arguments = ast.parse(f"def f{text}: pass").body[0].args
    ordered = [f"{each.arg} /" for each in arguments.posonlyargs] + [each.arg for each in arguments.args]
    values = [None] * (len(ordered) - len(arguments.defaults)) + arguments.defaults
    ordered = [(name, value and ast.unparse(value)) for name, value in zip(ordered, values, strict=True)]
    named = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    others = {(each.arg, value and ast.unparse(value)) for each, value in named}
    # A new positional parameter would take the first of the values that went to *args.
    return ordered + [("*", "()")] * bool(arguments.vararg), others | ({("**", "{}")} if arguments.kwarg else set())


def is_compatible(old, new):
    """Return whether `new` is `old`, or is a signature that only adds parameters with defaults, after the others."""
    if not (old.startswith("(") and new.startswith("(")):
        return old == new
    (old_ordered, old_others), (new_ordered, new_others) = parameters_of(old), parameters_of(new)
    added = [*new_ordered[len(old_ordered) :], *new_others - old_others]
    kept = new_ordered[: len(old_ordered)] == old_ordered and old_others <= new_others
    return kept and all(default is not None for _, default in added)


@pytest.mark.parametrize("part", PARTS)
def test_nothing_released_has_changed(part, monkeypatch):
    monkeypatch.delenv("SAMRPO_DATA_MIRROR")  # It would set data.mirror. Nothing here loads data.
    old, new = released(part), describe(part)
    assert old
    old |= {name: value for name, value in CHANGED.items() if name in old}
    broken = [
        f"{name}: was {value}, is {new.get(name, 'gone')}"
        for name, value in old.items()
        if not is_compatible(value, new.get(name, "gone"))
    ]
    for name in new.keys() - old.keys():
        parent = re.sub(r"(\.NAME)?[ .][^ .]+$", "", name)
        if new[name].endswith("required") and parent in (part, *old):
            broken.append(f"{name}: is new, and has no default")
    assert not broken, "\n".join(broken)


@pytest.mark.parametrize(
    ("key", "choices"),
    [
        ("weighting", "fixed saturation variation influence"),
        ("normalise", "each_objective weighted_total summed_deviations"),
        ("filter", "none hard snr"),
    ],
)
def test_every_released_stage_can_be_chosen(key, choices):
    for choice in choices.split():
        assert getattr(MethodConfig(name="gdpo", **{key: choice}), key) == choice


def test_a_reward_receives_the_documented_keywords(workspace):
    (workspace.path / "spy.py").write_text(
        "def spy(prompts, completions, completion_ids, reference, trainer_state, log_metric, log_extra):\n"
        "    log_metric(name='done', value=trainer_state.global_step / trainer_state.max_steps)\n"
        "    log_extra('ignored', completions)\n"
        "    return [0 for _ in zip(prompts, completions, completion_ids, reference, strict=True)]\n"
    )
    run = workspace.train("+task.objectives.spy.reward=spy.spy", "train.steps=2", "data.eval=[]")
    assert [line["custom/done"] for line in run.metrics.read()] == [0, 0.5]


def documented():
    """Map each name in the first column of docs/api.md's tables to the signature that follows it, if any."""
    names, page = {}, (ROOT / "docs/api.md").read_text()
    for module, section in re.findall(r"^### `([\w.]+)`\n(.*?)(?=^#|\Z)", page, re.MULTILINE | re.DOTALL):
        cells = " ".join(re.findall(r"^\| (`.*?`) \|", section, re.MULTILINE))
        names |= {f"{module}.{name}": rest for name, rest in re.findall(r"`([\w.]+)([^`]*)`", cells)}
    return names


@pytest.mark.parametrize("part", ["import", "trl"])
def test_the_page_has_todays_signatures(part):
    listed_under_samrpo = tuple(f"samrpo.advantages.{name}" for name in samrpo.__all__)
    assert {name: text for name, text in documented().items() if (".trl." in name) == (part == "trl")} == {
        name: value if value.startswith("(") else ""
        for name, value in PARTS[part]()
        if value != "choice" and not name.startswith(listed_under_samrpo)
    }


def test_the_manuals_examples_import_only_public_names():
    manual = "\n".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")])
    shown = re.findall(r"^from (samrpo[\w.]*) import (\w+(?:, \w+)*)", manual, re.MULTILINE)
    assert shown
    assert {f"{module}.{name}" for module, names in shown for name in names.split(", ")} <= documented().keys()


if __name__ == "__main__":
    for part in PARTS:
        print(*(f"{name}: {value}" for name, value in describe(part).items()), sep="\n")
