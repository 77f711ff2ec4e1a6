"""Whose code a native library is."""

import pytest

from pyprof.analysis import code_names
from pyprof.analysis.ownership import ownership_of
from pyprof.bundle.model import Function, Image, Kind, Role
from pyprof.instruments.catalog import open_bundle
from support.bundles import building, native


@pytest.mark.parametrize("interpreter", ["bin/python3.12", "lib/libpython3.12.so.1.0"])
def test_what_conda_installs_beside_the_interpreter_is_not_the_programs_own(interpreter):
    openmp = Image(11, "/opt/envs/ml/lib/libomp.so", "b2", Role.PLAIN)
    own = Image(12, "/home/me/model/lib/libsolver.so", "b3", Role.PLAIN)
    with building() as made:
        for image in Image(10, f"/opt/envs/ml/{interpreter}", "b1", Role.INTERPRETER), openmp, own:
            made.writer.put_image(image)
            made.sample(1, native("f", image))
    with open_bundle(made.path) as bundle:
        is_own = ownership_of(bundle).is_own
        assert [is_own(native("f", image).function) for image in (openmp, own)] == [False, True]


@pytest.mark.parametrize(
    ("name", "file", "is_passed_over"),
    [
        ("runtime.futex", "runtime/sys_linux_amd64.s", True),
        ("sort.Ints", "/usr/local/go/src/sort/sort.go", True),
        ("yaml.parse", "/home/me/go/pkg/mod/yaml@v3.0.1/parser.go", True),
        ("regex::find", "/home/me/.cargo/registry/src/index/regex-1.0.0/src/lib.rs", True),
        ("main.spin", "/home/me/go/src/app/main.go", False),
        ("runtime.start", "/home/me/app/runtime.zig", False),
    ],
)
def test_the_libraries_that_go_and_rust_link_in_are_passed_over(name, file, is_passed_over):
    program = Image(1, "/home/me/app/app", None, Role.PLAIN)
    function = Function(Kind.NATIVE, name, file, None, program)
    assert code_names.is_library_or_wrapper(function) == is_passed_over
