"""What a stack means to the program's author: which of their lines it serves, and in which library it is."""

import os
import re
from enum import Flag, auto
from typing import NamedTuple

from pyprof.analysis import code_names
from pyprof.analysis.call_tree import SHUTTING_DOWN, STARTING_UP
from pyprof.analysis.ownership import ownership_of
from pyprof.analysis.plumbing import is_interpreter
from pyprof.analysis.profile import call_tree_of
from pyprof.analysis.tree import ROOT
from pyprof.bundle.model import Frame, Function, Kind, Role
from pyprof.bundle.reader import Bundle, per_bundle


class Sign(Flag):
    """What a stack's frames tell of its thread. The program's own frames clear those that came before."""

    NONE = 0
    IMPORTS = auto()
    SERVES = auto()
    """It is in a call in which a server waits for its next client."""
    POLLS = auto()
    """It is in select or epoll_wait, which servers and clients both use."""
    JOINS = auto()
    """It is in a call that waits for another thread, process or task."""
    STARTS = auto()
    """The last frame is one that calls the function of a new thread or process."""
    IS_TARGET = auto()
    """The program's own frame is the function that its thread or process was started with."""
    SPINS = auto()
    """It is where a native pool's thread looks for work."""


# These match FILE:FUNCTION, with the file's path in its library, and the function without its class.
_DISPATCHER = re.compile(
    r"multiprocessing/process\.py:_bootstrap|asyncio/(runners\.py:run|base_events\.py:run_forever)"
    r"|socketserver\.py:serve_forever|gunicorn/app/base\.py:run|waitress/wasyncore\.py:loop"
    r"|trio/_core/_run\.py:run|twisted/internet/base\.py:mainLoop|uvicorn/main\.py:run"
    r"|_pytest/main\.py:wrap_session|unittest/main\.py:runTests"
    r"|django/core/management/__init__\.py:execute_from_command_line"
)
"""Time beneath one of these is not the time of the line that started it, but of what it dispatches to."""
_PYTHON_SIGNS = {
    Sign.IMPORTS: re.compile(r"importlib/_bootstrap\.py:_find_and_load"),
    Sign.SERVES: re.compile(
        r"socket\.py:accept|socketserver\.py:serve_forever|http/server\.py:handle_one_request"
        r"|asyncio/base_events\.py:(_run_once|serve_forever)|gevent/hub\.py:run"
    ),
    Sign.POLLS: re.compile(r"selectors\.py:select"),
    Sign.JOINS: re.compile(
        r"(multiprocessing|billiard|concurrent|joblib)/.*:(wait|_?poll|get|join|result|next|_?recv\w*|_retrieve)"
        r"|subprocess\.py:(wait|communicate)|queue\.py:(get|join)|threading\.py:(join|_shutdown|Event\.wait)"
        r"|concurrent/futures/_base\.py:as_completed|asyncio/queues\.py:(get|join)|asyncio/locks\.py:Event\.wait"
        r"|asyncio/(taskgroups\.py:.*|tasks\.py:(wait|_wait_for_one)|threads\.py:to_thread)"
    ),
    Sign.STARTS: re.compile(r"(threading|multiprocessing/process)\.py:(run|_bootstrap|_bootstrap_inner)"),
}
_NATIVE_SIGNS = {
    Sign.SERVES: re.compile(r"_*(libc_)?accept4?|uv_run"),
    Sign.POLLS: re.compile(r"_*(GI_+)?(p?select|epoll_p?wait2?)"),
    Sign.JOINS: re.compile(r"_*pthread_(clock|timed)?join(_ex)?"),
    Sign.SPINS: re.compile(
        r"_*(GI_+)?sched_yield|blas_thread_server|gomp_(team_|simple_)?barrier_wait\w*|do_(spin|wait)|cpu_relax"
        r"|__kmp_(\w*barrier\w*|wait\w*|yield)|kmp_flag.*wait.*|.*::(WaitForWork|SpinPause)\b.*"
        r"|.*\b(rayon_core|crossbeam_deque)\b.*::(wait_until_cold|find_work|no_work_found|steal)"
        r"|.*tbb::.*receive_or_steal_task.*"
    ),
}
_OPENMP = re.compile(r"lib[gi]?omp5?[.-].*")
_SYSTEM = re.compile(r"(lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|c\+\+|ffi)[.-]|ld-|\[).*")
"""Files that every library calls, and so tell nothing of whose work it is."""
_TOOLS = ("/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/")
"""A shell or a gzip that a Python program runs is not its author's code."""


class Attribution(NamedTuple):
    line: Frame | None = None
    """The innermost of the program's own. Its Python comes before the native code which that calls."""
    library: str = ""
    """What `line` calls. With no line, the innermost package. Installed packages come before the rest."""
    is_installed: bool = False
    callee: Frame | None = None
    """With a line, the function by which it enters the library. With none, the package's innermost line."""
    has_python: bool = False
    images: frozenset[str] = frozenset()
    """The native files beneath the innermost Python frame, without the system's and the interpreter."""
    signs: Sign = Sign.NONE


class _Code(NamedTuple):
    """What is known of a function, wherever it is called from."""

    is_own: bool
    library: str
    is_installed: bool
    image: str | None
    signs: Sign
    dispatches: bool


class Attributions:
    """Each step from a caller's attribution to its callee's is worked out once, however often it occurs."""

    def __init__(self, bundle: Bundle) -> None:
        self._calls, self._owners = call_tree_of(bundle), ownership_of(bundle)
        self._found = [Attribution()]
        self._numbers = {self._found[0]: 0}
        self._of_node = {ROOT: 0}
        self._steps: dict[tuple[int, int], int] = {}
        self._codes: dict[Function, _Code] = {}

    def of(self, stack: int) -> Attribution:
        tree, of_node, steps = self._calls.tree, self._of_node, self._steps
        node, unseen = self._calls.folded[stack][0], []
        while node not in of_node:
            unseen.append(node)
            node = tree.parents[node]
        number = of_node[node]
        for node in reversed(unseen):
            step = number, tree.labels[node]
            if step not in steps:
                steps[step] = self._number(self._step(self._found[number], self._calls.frame(node)))
            number = of_node[node] = steps[step]
        return self._found[number]

    def _number(self, attribution: Attribution) -> int:
        number = self._numbers.setdefault(attribution, len(self._found))
        if number == len(self._found):
            self._found.append(attribution)
        return number

    def _step(self, above: Attribution, frame: Frame) -> Attribution:
        function = frame.function
        if (code := self._codes.get(function)) is None:
            code = self._codes[function] = self._code(function)
        line, library, is_installed, callee, has_python, images, signs = above
        if function.kind is Kind.PYTHON:
            if code.is_own:
                return _own_python(above, frame)
            if code.dispatches or (line and not has_python):  # Native code that runs Python is its host.
                line, library, is_installed, callee, signs = None, "", False, None, Sign.NONE
            has_python, images = True, frozenset()
        elif code.image:
            images, signs = images | {code.image}, signs & ~Sign.SPINS
        if code.is_own and not has_python:
            return Attribution(frame, images=images)
        is_native = callee is None or callee.function.kind is Kind.NATIVE
        is_deeper = line is None and (function.kind is Kind.PYTHON or is_native)
        if code.library and (not library or code.is_installed + is_deeper > is_installed):
            library, is_installed = code.library, code.is_installed
            callee = Frame(function) if line else frame
        signs = signs & ~Sign.STARTS | code.signs
        return Attribution(line, library, is_installed, callee, has_python, images, signs)

    def _code(self, function: Function) -> _Code:
        is_own, is_installed = self._owners.is_to_blame(function), code_names.is_installed(function)
        if function.kind is Kind.PYTHON:
            file = code_names.in_library(function.file or "")
            # Event.wait is told from Condition.wait by its class.
            names = f"{file}:{function.name.rpartition('.')[2]}", f"{file}:{function.name}"
            library = code_names.package(function) if file and not file.startswith("importlib/") else ""
            signs = _signs(_PYTHON_SIGNS, *names)
            return _Code(is_own, library, is_installed, None, signs, bool(_DISPATCHER.fullmatch(names[0])))
        if function in (STARTING_UP.function, SHUTTING_DOWN.function):
            return _Code(False, function.name, False, None, Sign.NONE, False)
        if function.kind is not Kind.NATIVE or function.image is None:
            return _Code(is_own, "", False, None, Sign.NONE, False)
        file, signs = os.path.basename(function.image.path), _signs(_NATIVE_SIGNS, function.name)
        if is_own and function.image.path.startswith(_TOOLS) and self._owners.has_own_python:
            is_own = self._owners.is_named(function)
        if _SYSTEM.fullmatch(file) or is_interpreter(function):
            library = code_names.package(function) if is_interpreter(function) else ""
            return _Code(is_own, library, False, None, signs, False)
        if _OPENMP.fullmatch(file):
            signs |= Sign.SPINS  # Work is in the file of the code that was compiled with OpenMP.
        image = None if function.image.role is Role.EMBEDDER else function.image.path
        return _Code(is_own, code_names.package(function), is_installed, image, signs, False)


def _own_python(above: Attribution, frame: Frame) -> Attribution:
    """A lambda or a comprehension counts for the function that holds it, where that is its caller."""
    if above.line and frame.function.name.startswith(f"{above.line.function.name}.<locals>.<"):
        return Attribution(Frame(above.line.function, frame.line), has_python=True)
    return Attribution(
        frame, has_python=True, signs=Sign.IS_TARGET if Sign.STARTS in above.signs else Sign.NONE
    )


def _signs(patterns: dict[Sign, re.Pattern[str]], *names: str) -> Sign:
    signs = Sign.NONE
    for sign, pattern in patterns.items():
        if any(map(pattern.fullmatch, names)):
            signs |= sign
    return signs


@per_bundle
def attributions_of(bundle: Bundle) -> Attributions:
    return Attributions(bundle)
