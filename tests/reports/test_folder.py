import hashlib
import json
from pathlib import Path

import pytest

import lightning_marl as lm
from lightning_marl.reports.folder import OutputFolder, study_folder


def contents():
    return {path.name: path.read_bytes() for path in Path("out").glob("[!.]*")}


@pytest.fixture
def folder():
    folder = OutputFolder(Path("out"), "report")
    folder.replace({"a": b"1", "b": b"2"})
    return folder


def test_only_its_own_files_are_replaced_or_removed(folder):
    Path("out/notes").write_bytes(b"mine")
    folder.replace({"a": b"3", "c": b"4"})
    assert contents() == {"a": b"3", "c": b"4", "notes": b"mine"}
    Path("out/c").write_bytes(b"edited")
    folder.replace({"a": b"5"})
    assert contents() == {"a": b"5", "c": b"edited", "notes": b"mine"}


@pytest.mark.parametrize("name", ["b", "foreign"])
def test_a_file_in_the_way_stops_it_before_anything_is_written(folder, name):
    Path("out", name).write_bytes(b"mine")
    before = contents()
    with pytest.raises(lm.ConfigError, match=f"out/{name} is in the way"):
        folder.replace({"a": b"3", name: b"4"})
    assert contents() == before


def test_what_a_failed_write_leaves_can_be_replaced(folder):
    Path("out/b.partial").mkdir()
    with pytest.raises(lm.RunError, match="cannot write out/b"):
        folder.replace({"a": b"3", "b": b"4"})
    Path("out/b.partial").rmdir()
    assert contents() == {"a": b"3", "b": b"2"}
    folder.replace({"c": b"5"})
    assert contents() == {"c": b"5"}


def test_its_list_of_files_cannot_reach_outside(folder):
    Path("outside").write_bytes(b"mine")
    Path("out/.report.json").write_text(json.dumps([["../outside", hashlib.sha256(b"mine").hexdigest()]]))
    folder.replace({"c": b"1"})
    assert Path("outside").exists()


def test_a_file_is_no_folder(folder):
    with pytest.raises(lm.ConfigError, match="out/a is not a folder"):
        OutputFolder(Path("out/a"), "report")


def test_another_games_files_stay_and_can_be_replaced_later(folder):
    folder.replace({"x-1": b"1", "x-2": b"2"}, ["x-"])
    folder.replace({"y-1": b"3"}, ["y-"])
    folder.replace({"x-1": b"4"}, ["x-"])
    assert contents() == {"a": b"1", "b": b"2", "x-1": b"4", "y-1": b"3"}


def test_each_set_of_runs_has_its_own_default_folder_however_it_is_spelled():
    def default(*runs):
        return study_folder("report", list(map(Path, runs)))

    studies = [["runs/a"], ["other/a"], ["runs/a", "runs/b"], ["runs/a-b"], ["runs/a/b"], ["."], ["雪"], ["雨"]]
    assert len({default(*runs) for runs in studies}) == len(studies)
    assert default("runs/b", "runs/a") == default(Path("runs/a").absolute(), "./runs/b/", "runs/b")
