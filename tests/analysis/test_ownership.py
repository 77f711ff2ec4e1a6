"""Whose code a native library is."""

import pytest

from pyprof.analysis.ownership import ownership_of
from pyprof.bundle.model import Image, Role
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
