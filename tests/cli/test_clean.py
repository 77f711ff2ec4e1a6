import os
from pathlib import Path

from support.running import pyprof


def test_only_per_process_files_go(make_bundle):
    ours = ["pyprof_0.summary", "pyprof_12.out", "pyprof_3.profile"]
    others = ["pyprof_.summary", "pyprof_a.out", "pyprof_1.summary.bak", "xpyprof_1.out", "pyprof_1.out\n"]
    for name in ours + others:
        Path(name).touch()
    Path("pyprof_7.out").mkdir()
    make_bundle()
    assert "removed 3 files." in pyprof("--clean").stderr
    assert set(os.listdir()) == {*others, "pyprof_7.out", "run.dtps"}


def test_all_takes_finished_bundles_that_pyprof_wrote(make_bundle, unfinished_bundle):
    make_bundle("whole")
    make_bundle("killed", complete=False)
    Path("apple.dtps").mkdir()
    Path("apple.dtps/manifest.json").write_text("{}")
    Path("file.dtps").touch()
    assert "kept live.dtps, which is still being written" in pyprof("--clean=all").stderr
    assert set(os.listdir()) == {"apple.dtps", "file.dtps", unfinished_bundle.name}


def test_no_link_is_followed(make_bundle):
    kept = make_bundle(folder="elsewhere").absolute()
    before = set(kept.iterdir())
    (make_bundle(folder="out") / "inner").symlink_to(kept)
    Path("out/link.dtps").symlink_to(kept)
    Path("out/pyprof_0.summary").symlink_to(kept / "manifest.json")
    Path("out/borrowed.dtps").mkdir()
    Path("out/borrowed.dtps/manifest.json").symlink_to(kept / "manifest.json")
    pyprof("--clean=all", "-d", "out")
    assert set(os.listdir("out")) == {"link.dtps", "borrowed.dtps"}
    assert set(kept.iterdir()) == before


def test_a_missing_directory():
    assert "cannot read absent" in pyprof("--clean", "-d", "absent", status=1).stderr
