import email
import sys

import pytest

from stepwell.registry.loading import load_object
from stepwell.registry.project import ProjectError, load_project

THING = "class Thing: ...\n"
RELATIVE = "from .state import SIZE\n" + THING


def project_of(write, files, dependencies=(".",)):
    write({"stepwell.json": {"graphs": {"g": "g.py:g"}, "dependencies": dependencies}, **files})
    project = load_project(None)
    project.activate()
    return project


def package(folder, graph=RELATIVE):
    return {f"{folder}/__init__.py": "", f"{folder}/state.py": "SIZE = 1", f"{folder}/graph.py": graph}


@pytest.mark.parametrize(
    ("files", "dependency", "source", "module"),
    [
        ({"desk.py": THING}, ".", "./desk.py", "desk"),
        (package("desk"), ".", "desk.graph", "desk.graph"),
        (package("desk"), "./desk", ".\\desk\\graph.py", "desk.graph"),
        (package("src/desk"), ".", "./src/desk/graph.py", "desk.graph"),
        (package("src/desk"), "some-package>=1", "desk.graph", "desk.graph"),
        (package("back/src/desk"), "./back", "./back/src/desk/graph.py", "desk.graph"),
        (package("src"), ".", "./src/graph.py", "src.graph"),
        (package("my-app/desk"), ".", "my-app/desk/graph.py", "desk.graph"),
        (package("../beside/desk"), "../beside", "../beside/desk/graph.py", "desk.graph"),
        ({"desk/__init__.py": THING}, ".", "desk/__init__.py", "desk"),
        ({"desk/state.py": "SIZE = 1", "desk/graph.py": RELATIVE}, ".", "desk/graph.py", "desk.graph"),
        ({"desk/nearby.py": "", "desk/graph.py": "import nearby\n" + THING}, ".", "desk/graph.py", "desk.graph"),
        ({"../far/desk.py": THING}, ".", "../far/desk.py", "desk"),
        (package("."), ".", "graph.py", "stepwell_project.graph"),
        ({"a b/state.py": "SIZE = 1", "a b/v1.2.py": RELATIVE}, ".", "a b/v1.2.py", "stepwell_project.a b.v1_2"),
        (package("json"), ".", "json/graph.py", "stepwell_project.json.graph"),
        ({"../far/json.py": THING}, ".", "../far/json.py", "stepwell_project.__.far.json"),
    ],
)
def test_layouts_load_once_under_a_name_that_does_not_depend_on_the_checkout(write, files, dependency, source, module):
    project = project_of(write, files, [dependency])
    thing = load_object(project, f"{source}:Thing")
    assert thing.__module__ == module
    assert sys.modules[module].Thing is thing is load_object(project, f"{source}:Thing")


def test_a_file_that_another_imports_is_the_same_module(write):
    project = project_of(write, {"desk.py": THING, "guard.py": "from desk import Thing"})
    assert load_object(project, "./desk.py:Thing") is load_object(project, "./guard.py:Thing")


def test_a_file_does_not_take_the_place_of_an_installed_module(write):
    project = project_of(write, {"email.py": "import email as real"})
    assert load_object(project, "./email.py:real") is email is sys.modules["email"]


def test_files_of_one_name_stay_apart(write):
    project = project_of(write, {"a-1/graph.py": "N = 1", "a-2/graph.py": "N = 2"})
    assert [load_object(project, f"a-{n}/graph.py:N") for n in (1, 2)] == [1, 2]


@pytest.mark.parametrize(
    ("code", "reference", "message"),
    [
        ("\nimport not_installed", "desk.py:x", r"ModuleNotFoundError: .*'not_installed' \(.*desk.py, line 2\)"),
        ("import json\n\njson.loads('')", "desk:x", r"JSONDecodeError: .* \(.*desk.py, line 3\)"),
        ("import broken", "desk.py:x", r"SyntaxError: .* \(.*broken.py, line 2\)"),
        ("raise SystemExit('no key')", "desk.py:x", "SystemExit: no key"),
        ("graph = 1", "desk.py:grpah", "has no 'grpah'. Did you mean 'graph'?"),
        ("", "dsek.py:graph", r"no Python file .*dsek.py"),
        ("", "no.such.module:graph", "No module named 'no'$"),
        ("", "./desk.py", "should look like"),
    ],
)
def test_a_failure_names_its_cause(write, code, reference, message):
    project = project_of(write, {"desk.py": code, "broken.py": "\ndef ("})
    with pytest.raises(ProjectError, match=message):
        load_object(project, reference)
