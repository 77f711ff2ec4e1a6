import re

import pytest

from support.bundles import CPYTHON, EMBEDDER, LIBC, TRUNCATED, building, exported_text, native, py

IMAGES = {"i": CPYTHON, "c": LIBC, "e": EMBEDDER}
EVAL = "i:_PyEval_EvalFrameDefault"
START = "i:_start c:__libc_start_main c:__libc_start_call_main i:Py_BytesMain"


def frame(word):
    """A prefix picks the image: i: the interpreter, c: libc, e: an embedder, n: a library; else Python."""
    if word == "[truncated]":
        return TRUNCATED
    prefix, _, name = word.rpartition(":")
    return py(name) if not prefix else native(name, IMAGES[prefix]) if prefix in IMAGES else native(name)


def shown(stack, **selection):
    with building() as made:
        made.sample(1, *map(frame, stack.split()))
    line = exported_text(made.path, "folded", **selection).removesuffix(" 1\n")
    return re.sub(r" \(.*?\)", "", line).replace(";", " ")


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (f"{START} {EVAL} main i:PyNumber_Add i:long_add", "main"),
        (f"{START} {EVAL} main i:python3.12+0x1a2b0", "main"),
        (f"{START} i:pymain_init i:Py_InitializeFromConfig", "[interpreter start-up]"),
        (f"{START} i:Py_Initialize c:malloc", "[interpreter start-up] malloc"),
        (f"{START} i:Py_Initialize {EVAL} site", "[interpreter start-up] site"),
        (f"{START} i:Py_RunMain i:Py_FinalizeEx i:gc_collect_main", "[interpreter shutdown] gc_collect_main"),
        (f"{START} i:Py_RunMain i:python3.13+0x10 c:free", "[interpreter shutdown] free"),
        (f"{START} i:Py_RunMain i:PyRun_SimpleFile i:Py_Exit i:Py_FinalizeEx", "[interpreter shutdown]"),
        (f"{START} i:Py_RunMain i:_PyRun_AnyFileObject i:python3.13+0x10", "[interpreter]"),
        (f"{START} i:Py_RunMain i:PyObject_Call {EVAL} main", "main"),
        (f"c:clone3 c:start_thread i:thread_run {EVAL} run", "run"),
        (f"c:libc.so.6+0x1098f0 c:libc.so.6+0x88f00 i:thread_run {EVAL} run", "run"),
        ("c:clone3 c:start_thread n:worker", "clone3 start_thread worker"),
        ("c:clone3 c:start_thread", "clone3 start_thread"),
        (f"main n:fit c:libc.so.6+0x3f00 i:_PyObject_Call {EVAL} key", "main fit libc.so.6+0x3f00 key"),
        (f"main i:cfunction_call n:apply i:PyObject_Call {EVAL} callback", "main apply callback"),
        ("main n:apply i:PyLong_FromLong", "main apply"),
        ("main i:cfunction_call i:builtin_sum i:builtin_sum_impl i:long_add", "main builtin_sum"),
        (f"main i:builtin_sum i:gen_iternext {EVAL} <genexpr>", "main <genexpr>"),
        (f"main i:builtin_sorted i:list_sort_impl {EVAL} key", "main builtin_sorted key"),
        (f"main i:builtin_exec i:builtin_exec_impl i:PyEval_EvalCode {EVAL}", "main"),
        ("main i:builtin___import___impl i:builtin___build_class__", "main"),
        ("main i:os_read i:_Py_read c:read", "main os_read read"),
        ("main i:list_sort_impl.lto_priv.0 i:binarysort", "main list_sort_impl.lto_priv.0"),
        ("main i:_PyObject_GC_New i:gc_collect_main i:visit_decref", "main gc_collect_main"),
        ("main i:scanner_call i:_PyGC_Collect i:gc_collect_main", "main scanner_call _PyGC_Collect"),
        (f"e:main e:run_mod e:{EVAL[2:]} tick e:cfunction_call e:math_step", "main tick math_step"),
        ("c:__libc_start_main e:main e:game+0x10", "__libc_start_main main game+0x10"),
        ("main n:PyInit_fast n:method_call", "main PyInit_fast method_call"),
        (f"[truncated] {EVAL} deep", "[truncated] deep"),
        ("", "[no frames]"),
    ],
)
def test_folds_the_plumbing(stored, expected):
    assert shown(stored) == expected


def test_shows_every_frame_when_asked():
    stored = f"{START} {EVAL} main i:builtin_sum {EVAL} <genexpr>"
    assert shown(stored, interpreter_frames=True) == re.sub(r"\b\w:", "", stored)


def test_inlined_frames_fold_like_any_others():
    with building() as made:
        made.writer.put_location(2, [frame(EVAL), py("main", 4)], None)
        made.writer.put_location(4, [native("outer"), native("inlined", file="w.c", line=9)], 0x10)
        made.writer.add_stacks([(2, 0, 2), (4, 2, 4)])
        made.writer.add_samples([(0, 1, 4)])
    assert exported_text(made.path, "folded") == "main (/app/app.py:4);outer;inlined (w.c:9) 1\n"
