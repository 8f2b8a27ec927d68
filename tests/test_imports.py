import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import lightning_marl as lm
from lightning_marl import imports

MARKS_ITS_IMPORT = "open('imported', 'a').write('x')\n\nclass Base: ...\nclass Thing(Base): ...\n"


@pytest.fixture(autouse=True)
def no_consent(monkeypatch):
    monkeypatch.setenv(imports.VARIABLE, "")
    monkeypatch.setattr(sys, "path", list(sys.path))


def write(name, text=MARKS_ITS_IMPORT):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return Path(name).resolve()


@pytest.mark.parametrize("name", ["thing.py", "a b/it's: é.py", "json.py", "my-thing.v2.py"])
def test_a_file_loads_once_and_only_with_the_consent_that_the_refusal_names(name, monkeypatch):
    path = write(name)
    with pytest.raises(lm.ConfigError, match="--allow") as refusal:
        imports.load(f"{name}:Thing")
    assert not Path("imported").exists()
    imports.allow(*shlex.split(str(refusal.value).partition("--allow")[2].partition("(in Python")[0]))
    kind = imports.load(f"{name}:Thing")
    monkeypatch.chdir("/")
    assert imports.load(f"{path}:Thing", imports.load(f"{path}:Base")) is kind
    monkeypatch.undo()
    assert next(path.parents[name.count("/")].glob("imported")).read_text() == "x"
    assert hasattr(sys.modules["json"], "loads")


def test_consent_covers_a_package_but_not_its_namesakes_or_a_files_neighbours():
    imports.allow("json", write("one.py"))
    assert imports.load("json.decoder.JSONDecoder") is imports.load("json:JSONDecoder")
    assert imports.load("json.decoder") is sys.modules["json.decoder"]
    for reference in ("jsonargparse", f"{write('two.py')}:Thing", f"{write('other/one.py')}:Thing", "one:Thing"):
        with pytest.raises(lm.ConfigError, match="--allow"):
            imports.load(reference)
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    ("reference", "kind"),
    [
        ("this", None),
        ("lightning_marl_plus.Game", object),
        ("lightning_marl.py:Game", object),
        ("lightning_marl.__main__", None),
        ("lightning_marl.imports:os", None),
        ("lightning_marl.imports.os", None),
        ("lightning_marl.errors.Path", object),
        ("lightning_marl.imports:allow", None),
        ("lightning_marl:make_game", None),
        ("lightning_marl.Run", None),
        ("torchrl.collectors.Collector", object),
        ("torchrl.envs.GymEnv", object),
        ("torchrl.envs:UnityMLAgentsEnv", object),
    ],
)
def test_the_allowlist_leads_to_no_other_code(reference, kind):
    with pytest.raises(lm.ConfigError, match="--allow"):
        imports.load(reference, kind)


@pytest.mark.parametrize("reference", ["lightning_marl.imports:os.system", "lightning_marl.imports.os.system"])
def test_a_reference_cannot_follow_attributes(reference):
    with pytest.raises(lm.ConfigError, match=r"does not name code|there is no module"):
        imports.load(reference)


def test_the_allowlist_needs_no_consent():
    assert imports.load("lightning_marl.Soccer", lm.Game) is lm.Soccer
    assert imports.load("mpe2.simple_spread_v4:parallel_env") is imports.load("mpe2.simple_spread_v4").parallel_env


def test_a_program_needs_consent_even_if_it_is_named_like_an_allowed_package():
    with pytest.raises(lm.ConfigError, match=r"--allow vmas --allow build\.x86_64 "):
        imports.require_consent(Path("vmas"), Path("build.x86_64"))
    write("build.x86_64").chmod(0o755)
    imports.require_consent(Path(imports.named("build.x86_64")))
    assert imports.absolute("build.x86_64") == str(Path("build.x86_64").resolve())


def test_consent_ends_with_its_scope():
    write("thing.py")
    with imports.consent_scope():
        imports.require_consent(reference := imports.named("thing.py:Thing"))
    with pytest.raises(lm.ConfigError, match="--allow"):
        imports.load(reference)


def test_a_child_process_inherits_consent_and_imports_no_torch():
    reference = imports.named(f"{write('thing.py')}:Thing")
    code = f"import sys; from lightning_marl import imports; imports.load({reference!r}); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True, env=os.environ) == "False\n"


def test_an_allowed_file_stands_in_for_a_namesake_that_is_gone():
    imports.allow(write("new/thing.py"))
    assert imports.load("/gone/thing.py:Thing") is imports.load("new/thing.py:Thing")
    with pytest.raises(lm.ConfigError, match="there is no file"):
        imports.load(imports.named("mistyped/thing.py:Thing"))
    imports.allow(write("newer/thing.py"))
    with pytest.raises(lm.ConfigError, match=r"--allow /gone/thing\.py"):
        imports.load("/gone/thing.py:Thing")


def test_a_file_and_its_neighbour_share_their_classes():
    imports.allow(write("a/shared_base.py"), write("a/derived.py", "from shared_base import Base\nclass D(Base): ..."))
    base = imports.load("a/shared_base.py:Base")
    assert imports.load("a/derived.py:D", base).__bases__ == (base,)


@pytest.mark.parametrize(
    ("text", "reference", "message"),
    [
        ("", "none.py:Thing", r"there is no file /.*none\.py"),
        ("x = 1\ndef f(:", "my.py:Thing", r'(?s)my\.py", line 2\n.*SyntaxError'),
        (
            "def f():\n    1 / 0\nf()",
            "my.py:Thing",
            r'(?s)failed:\n  File ".*my\.py", line 3.*line 2, in f.*ZeroDivision',
        ),
        ("import not_installed", "my.py:Thing", r"(?s)line 1.*No module named 'not_installed'"),
        ("raise SystemExit(3)", "my.py:Thing", "SystemExit: 3"),
        ("class Thing(dict): ...", "my.py:Thnig", "has no 'Thnig'. Did you mean 'Thing'"),
        ("class Thing: ...\nclass Other(dict): ...", "my.py:Thing", "not a subclass of dict.*Choose from: Other"),
        ("def Thing(): ...", "my.py:Thing", "not a subclass of dict"),
        ("class Thing(dict): ...", "my.py", r"Write my\.py:Name.*Thing"),
        ("", "my.py:", "does not name code"),
        ("", "not_installed.games:Thing", "there is no module 'not_installed'. Is it installed"),
    ],
)
def test_errors_point_into_the_users_file(text, reference, message):
    write("my.py", text)
    imports.allow(reference)
    with pytest.raises(lm.ConfigError, match=message):
        imports.load(reference, dict)


def test_a_file_that_is_named_as_a_module_gets_advice():
    write("beside_me.py")
    with pytest.raises(lm.ConfigError, match=r"write beside_me\.py:Thing"):
        imports.load(imports.named("beside_me.Thing"))


def test_a_file_that_failed_is_imported_afresh():
    imports.allow(write("mended.py", "1 / 0"))
    with pytest.raises(lm.ConfigError, match="ZeroDivisionError"):
        imports.load("mended.py:Thing")
    write("mended.py")
    assert imports.load("mended.py:Thing").__name__ == "Thing"
