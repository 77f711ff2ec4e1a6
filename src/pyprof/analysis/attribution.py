"""What a stack means to the program's author: which of their lines it serves, and in which library it is."""

import os
import re
from enum import Flag, auto
from functools import cache, lru_cache
from typing import NamedTuple

from pyprof.analysis import code_names
from pyprof.analysis.call_tree import SHUTTING_DOWN, STARTING_UP
from pyprof.analysis.ownership import ownership_of
from pyprof.analysis.profile import call_tree_of
from pyprof.analysis.tree import ROOT
from pyprof.bundle.columns import ABSENT, integers
from pyprof.bundle.model import Frame, Function, Image, Kind, Role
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
    AT_CONDITION = auto()
    """It waits at a condition variable, as native threads do for work."""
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
    Sign.IMPORTS.value: re.compile(r"importlib/_bootstrap\.py:_find_and_load"),
    Sign.SERVES.value: re.compile(
        r"socket\.py:accept|socketserver\.py:serve_forever|http/server\.py:handle_one_request"
        r"|asyncio/base_events\.py:(_run_once|serve_forever)|gevent/hub\.py:run"
        r"|ipykernel/iostream\.py:_watch_pipe_fd"
    ),
    Sign.POLLS.value: re.compile(r"selectors\.py:select"),
    Sign.JOINS.value: re.compile(
        r"(multiprocessing|billiard|concurrent|joblib)/.*:(wait|_?poll|get|join|result|next|_?recv\w*|_retrieve)"
        r"|subprocess\.py:(wait|communicate)|queue\.py:(get|join)|threading\.py:(join|_shutdown|Event\.wait)"
        r"|concurrent/futures/_base\.py:as_completed|asyncio/queues\.py:(get|join)|asyncio/locks\.py:Event\.wait"
        r"|asyncio/(taskgroups\.py:.*|tasks\.py:(wait|_wait_for_one)|threads\.py:to_thread)"
    ),
    Sign.STARTS.value: re.compile(
        r"(threading|multiprocessing/process)\.py:(run|_bootstrap|_bootstrap_inner)"
    ),
}
_NATIVE_SIGNS = {
    Sign.SERVES.value: re.compile(r"_*(libc_)?accept4?|uv_run"),
    Sign.POLLS.value: re.compile(r"_*(GI_+)?(p?select|epoll_p?wait2?)"),
    Sign.JOINS.value: re.compile(r"_*pthread_(clock|timed)?join(_ex)?"),
    Sign.AT_CONDITION.value: re.compile(r"_*(GI_+)?pthread_cond_(clock|timed)?wait\w*"),
    Sign.SPINS.value: re.compile(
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
    line: Frame | None
    """The innermost of the program's own. Its Python comes before the native code which that calls."""
    library: str
    """What `line` calls. With no line, the innermost package. Installed packages come before the rest."""
    callee: Frame | None
    """With a line, the function by which it enters the library. With none, the package's innermost line."""
    has_python: bool
    images: frozenset[str]
    """The native files beneath the innermost Python frame, without the system's and the interpreter."""
    signs: Sign


class _Code(NamedTuple):
    """What is known of a function, wherever it is called from."""

    is_own: bool
    is_python: bool
    library: str
    rank: int
    """How well its library names a stack."""
    image: str | None = None
    signs: int = 0
    dispatches: bool = False
    is_nested: bool = False
    """It is the program's own lambda or comprehension, inside a function."""


_State = tuple[int, int, bool, frozenset[str], int]
"""An attribution that is quick to hash: the numbers of its line and callee, has_python, images and signs."""
_NO_FRAME = -1
_REMEMBERED, _REMEMBERED_STEPS = 16_384, 80_000
_NO_IMAGES = frozenset[str]()
_SYSTEM_RANK, _STANDARD_RANK, _INSTALLED_RANK = range(3)
_IMPORTS = Sign.IMPORTS.value
_STARTS, _SPINS, _IS_TARGET = Sign.STARTS.value, Sign.SPINS.value, Sign.IS_TARGET.value


class Attributions:
    """Each step from a caller's attribution to its callee's is remembered, since most recur."""

    def __init__(self, bundle: Bundle) -> None:
        self._calls, self._owners = call_tree_of(bundle), ownership_of(bundle)
        self._lambda_lines: list[tuple[int, int | None]] = []
        """Each has the number of the function that it counts for. They come after the call tree's labels."""
        self._states: list[_State] = [(_NO_FRAME, _NO_FRAME, False, _NO_IMAGES, 0)]
        self._numbers = {self._states[0]: 0}
        self._of_node = integers(len(self._calls.tree), ABSENT)
        self._of_node[ROOT] = 0
        self._steps: dict[int, int] = {}
        self._of_function: dict[int, _Code] = {}
        self._lambdas: dict[tuple[int, int], int] = {}
        self._found: dict[int, Attribution] = {}

    def of(self, stack: int) -> Attribution:
        return self.numbered(self.number_of(stack))

    def numbered(self, number: int) -> Attribution:
        if (found := self._found.get(number)) is None:
            line, callee, has_python, images, signs = self._states[number]
            own = None if line == _NO_FRAME else self._frame(line)
            library, called = "", None
            if callee != _NO_FRAME:
                code, frame = self._code(callee), self._frame(callee)
                library = code.library
                called = None if code.rank == _SYSTEM_RANK else Frame(frame.function) if own else frame
            found = self._found[number] = Attribution(own, library, called, has_python, images, _sign(signs))
        return found

    def own_function(self, number: int) -> int | None:
        """The number in the call tree of its line's function. It and `imports` make no Attribution."""
        line = self._states[number][0]
        return None if line == _NO_FRAME else self._function_at(line)

    def imports(self, number: int) -> bool:
        return bool(self._states[number][4] & _IMPORTS)

    def is_native_only(self, number: int) -> bool:
        """Whether it has images and no Python, as the stacks of a library's own threads do."""
        _, _, has_python, images, _ = self._states[number]
        return not has_python and bool(images)

    def number_of(self, stack: int) -> int:
        """Stacks with equal numbers have equal attributions."""
        of_node, node = self._of_node, self._calls.nodes[self._calls.numbers[stack]]
        if (number := of_node[node]) != ABSENT:
            return number
        parents, labels, steps, unseen = self._calls.tree.parents, self._calls.tree.labels, self._steps, []
        while of_node[node] == ABSENT:
            unseen.append(node)
            node = parents[node]
        number = of_node[node]
        for node in reversed(unseen):
            if (step := number << 32 | labels[node]) not in steps:
                if len(steps) >= _REMEMBERED_STEPS:
                    steps.clear()
                state = self._step(self._states[number], labels[node])
                steps[step] = self._numbers.setdefault(state, len(self._states))
                if steps[step] == len(self._states):
                    self._states.append(state)
            number = of_node[node] = steps[step]
        return number

    def _step(self, above: _State, label: int) -> _State:
        code = self._code(label)
        line, callee, has_python, images, signs = above
        if code.is_python:
            if code.is_own:
                return (
                    self._line(line, label) if code.is_nested else label,
                    _NO_FRAME,
                    True,
                    _NO_IMAGES,
                    _IS_TARGET if signs & _STARTS else 0,
                )
            if code.dispatches or (not has_python and line != _NO_FRAME):  # C that runs Python is its host.
                line, callee, signs = _NO_FRAME, _NO_FRAME, 0
            has_python, images = True, _NO_IMAGES
        elif code.image:
            images, signs = images if code.image in images else images | {code.image}, signs & ~_SPINS
        if code.is_own and not has_python:
            return label, _NO_FRAME, False, images, 0
        if self._names_better(code, None if callee == _NO_FRAME else self._code(callee), line != _NO_FRAME):
            callee = label
        return line, callee, has_python, images, signs & ~_STARTS | code.signs

    @staticmethod
    def _names_better(code: _Code, above: _Code | None, has_line: bool) -> bool:
        if has_line:
            return code.rank > (above.rank if above else _SYSTEM_RANK)
        if above is None or code.rank != above.rank:
            return above is None or code.rank > above.rank
        return code.is_python or not (above.is_python or above.library.startswith("[interpreter "))

    def _line(self, above: int, label: int) -> int:
        """A lambda or a comprehension counts for the function that holds it, where that is its caller."""
        function, line = self._calls.frames.item(label)
        if above == _NO_FRAME:
            return label
        holder = self._frame(above).function
        if not function.name.startswith(f"{holder.name}.<locals>.<"):
            return label
        if (above, label) not in self._lambdas:
            self._lambdas[above, label] = len(self._calls.frames) + len(self._lambda_lines)
            self._lambda_lines.append((self._function_at(above), line))
        return self._lambdas[above, label]

    def _frame(self, number: int) -> Frame:
        if (beyond := number - len(self._calls.function_of)) < 0:
            return self._calls.frames.item(number)
        function, line = self._lambda_lines[beyond]
        return Frame(self.function(function), line)

    def _function_at(self, number: int) -> int:
        beyond = number - len(self._calls.function_of)
        return self._calls.function_of[number] if beyond < 0 else self._lambda_lines[beyond][0]

    def function(self, number: int) -> Function:
        return self._calls.functions.item(number)

    def _code(self, label: int) -> _Code:
        return self._of_function.get(number := self._calls.function_of[label]) or self._learn(number)

    def _learn(self, number: int) -> _Code:
        function = self._calls.functions.item(number)
        read = _python_code if function.kind is Kind.PYTHON else self._other_code
        if len(self._of_function) >= _REMEMBERED:
            self._of_function.clear()
        return self._of_function.setdefault(number, read(function, self._owners.is_to_blame(function)))

    def _other_code(self, function: Function, is_own: bool) -> _Code:
        if function.kind is Kind.MARKER:
            is_stage = function in (STARTING_UP.function, SHUTTING_DOWN.function)
            return _Code(False, False, function.name, _STANDARD_RANK if is_stage else _SYSTEM_RANK)
        if is_own and code_names.is_compiled_python(function):
            return _python_code(function, is_own)
        if function.kind is Kind.NATIVE and not function.image and not function.name.startswith(("[", "0x")):
            return _Code(is_own, False, "JIT-compiled code", _STANDARD_RANK + 1)
        if function.kind is Kind.KERNEL or (image := function.image) is None:
            return _Code(is_own, False, code_names.package(function), _SYSTEM_RANK)
        if is_own and image.path.startswith(_TOOLS) and self._owners.has_own_python:
            is_own = self._owners.is_named(function)
        code = _image_code(image)
        return code._replace(is_own=is_own, signs=code.signs | _signs(_NATIVE_SIGNS, function.name))


def _python_code(function: Function, is_own: bool) -> _Code:
    file, library, rank = _python_file(function.file)
    if is_own or file is None:
        return _Code(is_own, True, library, rank, is_nested=".<locals>.<" in function.name)
    # Event.wait is told from Condition.wait by its class.
    names = f"{file}:{function.name.rpartition('.')[2]}", f"{file}:{function.name}"
    signs = _signs(_PYTHON_SIGNS, *names)
    return _Code(False, True, library, rank, None, signs, bool(_DISPATCHER.fullmatch(names[0])))


@lru_cache(4096)
def _python_file(path: str | None) -> tuple[str | None, str, int]:
    """Its path in its library, the library, and the rank of that."""
    file, function = code_names.in_library(path or ""), Function(Kind.PYTHON, "", path)
    if file is None or file.startswith("importlib/"):
        return file, code_names.package(function), _SYSTEM_RANK
    return file, code_names.package(function), _STANDARD_RANK + code_names.is_installed(function)


@lru_cache(1024)
def _image_code(image: Image) -> _Code:
    """What all the functions of a native file have in common."""
    function, file = Function(Kind.NATIVE, "", image=image), os.path.basename(image.path)
    library = code_names.package(function)
    if image.role is Role.INTERPRETER or _SYSTEM.fullmatch(file):
        return _Code(
            False, False, library, _STANDARD_RANK if image.role is Role.INTERPRETER else _SYSTEM_RANK
        )
    rank = _STANDARD_RANK + code_names.is_installed(function)
    # In OpenMP's runtime a thread has no work: that is in the file which was compiled with OpenMP.
    signs = _SPINS if _OPENMP.fullmatch(file) else 0
    return _Code(False, False, library, rank, None if image.role is Role.EMBEDDER else image.path, signs)


def _signs(patterns: dict[int, re.Pattern[str]], *names: str) -> int:
    return sum(sign for sign, pattern in patterns.items() if any(map(pattern.fullmatch, names)))


_sign = cache(Sign)


@per_bundle
def attributions_of(bundle: Bundle) -> Attributions:
    return Attributions(bundle)
