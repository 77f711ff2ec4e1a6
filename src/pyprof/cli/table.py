"""Every command and flag. Parsing, help and completion all follow from this table."""

from typing import get_args

from pyprof.cli import mpi_options, times, values
from pyprof.cli.grammar import Command, Flag, Offer, Value
from pyprof.formats.catalog import FORMATS
from pyprof.instruments.catalog import INSTRUMENTS, METRICS
from pyprof.recording.plan import SamplerChoice, TriggerChoice


def _one_of(*choices: str, default: str | None = None) -> Value:
    return Value("|".join(choices), choices=choices, default=default)


_DURATION = Value("DURATION", times.limit_ns)
_INTERVAL = Value("INTERVAL", times.interval_ns)
_PERIOD = Value("PERIOD", times.limit_ns)
_EVENTS = Value("EVENT[,EVENT]", values.word)
_MPI_OPTIONS = Value("NAME[,NAME]", mpi_options.names)
_COUNT = Value("N", values.count)
_PATH = Value("PATH", values.path, Offer.DIRECTORIES)
_BASENAME = Value("BASENAME", values.basename)
_RUNNING = Value("NAME|PID", values.word, Offer.RUNNING_PROCESSES)
_BUNDLE = Value("BUNDLE", values.path, Offer.BUNDLES)
_FILE = Value("FILE", values.path, Offer.FILES)
_ID = Value("ID", values.process_id, Offer.RECORDED_PROCESSES)
_ID_OR_ALL = Value(f"ID|{values.ALL}", values.process_id_or_all, Offer.RECORDED_PROCESSES)
_SAMPLER = _one_of(*get_args(SamplerChoice))
_TRIGGER = _one_of(*get_args(TriggerChoice))
_CODE = Value("PATH|PACKAGE", values.word, Offer.FILES)
_BUILD_STEP = _one_of("compile", "link", "both", default="both")
_WHAT_TO_CLEAN = _one_of("files", values.ALL, default="files")

HELP = Flag("-h --help", "help", "Show the help; --help=all lists every option")
_DIRECTORY = Flag("-d", "directory", "The directory of the bundle and the summaries (default: .)", _PATH)
_OWN = Flag("--own", "own", "Count this installed package, or path, as your code", _CODE, repeats=True)

# A flag whose key is a field of recording.plan.Plan sets that field.
RECORDING_FLAGS = (
    Flag(
        "-T",
        "duration_ns",
        "Seconds to record; ends a launched program (default: 0, no limit; 10 without a launch)",
        _DURATION,
    ),
    Flag("-I", "interval_ns", "Sampling interval, in microseconds (default: 1ms)", _INTERVAL),
    Flag("-window", "window_ns", "Keep only the last PERIOD; SIGUSR1 saves it and goes on", _PERIOD),
    _DIRECTORY,
    Flag("-o", "basename", "Write BASENAME.dtps (default: named after the target)", _BASENAME),
    Flag("-timestamp", "timestamp", "Put the date and time in the bundle's name"),
    Flag(
        "-p --pid -a",
        "attach",
        "Attach to a running process, by pid or the start of its name",
        _RUNNING,
        repeats=True,
    ),
    Flag("--sampler", "sampler", "Which sampler takes stacks; auto picks per process", _SAMPLER),
    Flag(
        "--trigger", "trigger", "What makes the native sampler sample; pyprof doctor explains auto", _TRIGGER
    ),
    Flag("-kernelstacks", "stacks", "Kernel frames only", constant="kernel"),
    Flag("-userandkernelstacks", "stacks", "User and kernel frames", constant="both"),
    Flag("-allthreadstates", "all_thread_states", "Sample waiting threads too, and why they wait"),
    Flag("-pmc", "events", "Events for -counters and -eventprofiler", _EVENTS, repeats=True),
    Flag(
        "-period", "event_period", "For -eventprofiler: a stack every N events (default: it adapts)", _COUNT
    ),
    Flag("--live", "live", "Show the hottest functions, the threads and memory while recording"),
    Flag("-legacy", "legacy", "Afterwards, build the HTML report and open it"),
    Flag("--options", "mpi_options", "For -mpi: what else to write; see --list", _MPI_OPTIONS, repeats=True),
    Flag(
        "-samplebytes",
        "sample_bytes",
        "For -allocations and -leaks: a sample every SIZE bytes (default: 64K)",
        Value("SIZE", values.size_bytes),
    ),
    Flag("-everyallocation", "sample_bytes", "Record every allocation: exact, and much slower", constant=0),
    Flag("--cover-include", "cover_include", "For -coverage: count this code, or all", _CODE, repeats=True),
    Flag("--cover-omit", "cover_omit", "For -coverage: do not count this code", _CODE, repeats=True),
    _OWN,
    Flag("--nonblocking", "nonblocking", "Never hold up the target, at the price of some exactness"),
)

INSTRUMENT_FLAGS = tuple(
    Flag(f"-{entry.name}", "instruments", entry.description, constant=entry.name, repeats=True)
    for entry in INSTRUMENTS
)

RECORD = Command(
    "record",
    "[options] [instruments] [-a NAME|PID | EXECUTABLE [ARGS...]]",
    "Launch a program, attach to one, or watch all processes, and record where time and memory go. "
    "Options end at the executable. Times take us, ms, s, min and h.",
    flags=RECORDING_FLAGS + INSTRUMENT_FLAGS,
    operands=(Value("EXECUTABLE", offer=Offer.COMMAND_LINE),),
    last_operand_repeats=True,
)

MODES = (
    Command(
        "summary",
        "--summary=ID|all [-d PATH | BUNDLE]",
        chosen_by=(
            Flag("--summary", "which", "Print a process's summary, by ID or pid, or all", _ID_OR_ALL),
        ),
        flags=(_DIRECTORY,),
        operands=(_BUNDLE,),
    ),
    Command(
        "clean",
        "--clean[=all] [-d PATH]",
        chosen_by=(
            Flag("--clean", "what", "Remove the summary files; with =all, bundles too", _WHAT_TO_CLEAN),
        ),
        flags=(_DIRECTORY,),
    ),
    Command(
        "instruments",
        "-l | -L",
        chosen_by=(
            Flag("-l", "detailed", "List the instruments", constant=False),
            Flag("-L", "detailed", "Describe the instruments, and whether each can run here"),
        ),
    ),
    Command(
        "listpmcs",
        "-listpmcs",
        chosen_by=(Flag("-listpmcs", "events", "List the events that -pmc takes on this machine"),),
    ),
    Command("options", "--list", chosen_by=(Flag("--list", "options", "List the options of -mpi"),)),
    Command(
        "include",
        "--include-dir",
        chosen_by=(Flag("--include-dir", "include", "Print the directory of pyprof.h, for spans in C"),),
    ),
    Command(
        "coverage_flags",
        "--coverage-flags[=compile|link]",
        chosen_by=(
            Flag("--coverage-flags", "step", "Print the flags that build C for -coverage", _BUILD_STEP),
        ),
    ),
    Command("version", "-v | --version", chosen_by=(Flag("-v --version", "version", "Show the version"),)),
)

_METRIC = Flag("--metric", "metric", "What the values count (default: cpu)", _one_of(*METRICS))
_COMPARED = _one_of(*METRICS, *(name for each in INSTRUMENTS for name in each.counts))
_EVENT = Flag(
    "--event", "event", "For the events metric: which, if several were sampled", Value("EVENT", values.word)
)
_PERCENT = Value("PERCENT", values.percent)
_TIME = Value("TIME", times.duration_ns)
_THREAD = Value("TID|NAME", values.word)
_LEVEL = _one_of("basic-block", "function", "compiland", "line")
_GRIND_MODE = _one_of("sample", "profile", "coverage", "bbentry", "branch")
_COVERAGE_FORMAT = _one_of("lcov", "cachegrind")
_IMAGE = Value("PATH", values.word, Offer.FILES)

_NAME = Value("NAME", values.word)
_NARROWING = (
    Flag("--process", "processes", "Only this process, by ID or pid; may repeat", _ID, repeats=True),
    Flag("--thread", "threads", "Only this thread, by tid or name; may repeat", _THREAD, repeats=True),
    Flag("--span", "span", "Only the time inside the spans of this name", Value("NAME", values.word)),
    Flag("--from", "from_ns", "Only from TIME after the recording's start, in seconds", _TIME),
    Flag("--to", "to_ns", "Only until TIME after the recording's start, in seconds", _TIME),
    Flag("--path --module", "modules", "Only stacks through this module or path", _CODE, repeats=True),
    Flag("--function", "functions", "Only stacks through this function", _NAME, repeats=True),
)
_FILTERS = (
    *_NARROWING,
    Flag("--interpreter-frames", "interpreter_frames", "Keep the interpreter's own C frames"),
)

SUBCOMMANDS = (
    Command(
        "summary",
        "summary [BUNDLE] [options]",
        "Print the findings, your code and the rest, over all processes; by default, of the newest bundle",
        flags=(*_NARROWING, _OWN, _DIRECTORY),
        operands=(_BUNDLE,),
    ),
    Command(
        "dump",
        "dump NAME|PID [--locals] [--format text|json]",
        "Show what every thread of a running program is doing now, and explain a hang",
        flags=(
            Flag("--locals", "locals", "Show the values of arguments and variables too"),
            Flag("--format", "format", "How to print it (default: text)", _one_of("text", "json")),
        ),
        operands=(_RUNNING,),
        required_operands=1,
    ),
    Command(
        "heap",
        "heap NAME|PID [--format text|json]",
        "Show what holds the memory of a running Python program, and what its RSS consists of",
        flags=(Flag("--format", "format", "How to print it (default: text)", _one_of("text", "json")),),
        operands=(_RUNNING,),
        required_operands=1,
    ),
    Command(
        "grind",
        "grind TRACE... --mode=MODE [options]",
        "Sum bundles into heat by block, function, compiland or line, a call graph, or coverage",
        flags=(
            Flag("--mode", "mode", "Own time, the call graph, or coverage", _GRIND_MODE, required=True),
            Flag("--aggregation-level", "level", "For sample: what a row is (default: basic-block)", _LEVEL),
            Flag("--image", "image", "Only this ELF file, build id or Python file", _IMAGE),
            Flag("--thread-parts", "thread_parts", "For profile: a part per pid and thread"),
            Flag("--output-format", "coverage_format", "For coverage (default: lcov)", _COVERAGE_FORMAT),
            Flag("--pretty-print", "pretty", "For bbentry and branch: indent the JSON"),
            *_FILTERS,
            Flag("-o --output-file", "output", "Write to FILE, not to stdout", _FILE),
        ),
        operands=(Value("TRACE", values.path, Offer.BUNDLES),),
        required_operands=1,
        last_operand_repeats=True,
    ),
    Command(
        "wherehot",
        "wherehot [-l LIMIT] [-]METHOD PROFILE...",
        "Find the hot lines inside a method, in bundles or Java HPROF text; -METHOD picks the outermost call",
        flags=(
            Flag("-l", "limit", "Only samples with this method or FILE:LINE", Value("LIMIT", values.word)),
            _METRIC,
            *_FILTERS,
        ),
        operands=(Value("METHOD", values.word, dashed=True), Value("PROFILE", values.path, Offer.FILES)),
        required_operands=2,
        last_operand_repeats=True,
    ),
    Command(
        "export",
        "export BUNDLE --format FORMAT [options]",
        "Write a bundle in a format that other tools read",
        flags=(
            Flag("--format", "format", "The format to write", _one_of(*FORMATS), required=True),
            _METRIC,
            _EVENT,
            *_FILTERS,
            _OWN,
            Flag("--lines", "lines", "In svg, speedscope and chrome: a frame per line, not per function"),
            Flag("-o", "output", "Write to FILE, not to stdout", _FILE),
        ),
        operands=(_BUNDLE,),
        required_operands=1,
    ),
    Command(
        "compare",
        "compare BEFORE AFTER [--fail-above PERCENT] [-o FILE.html]",
        "Show what got slower or bigger between two bundles, or two quoted wildcards, by function",
        flags=(
            Flag("--fail-above", "limit_percent", "Exit 1 if a total grew by more than this", _PERCENT),
            Flag("--metric", "metric", "Compare only this (default: CPU time and memory)", _COMPARED),
            _EVENT,
            *_FILTERS,
            Flag("-o", "output", "Also write a page, with differential flame graphs", _FILE),
        ),
        operands=(Value("BEFORE", values.path, Offer.BUNDLES), Value("AFTER", values.path, Offer.BUNDLES)),
        required_operands=2,
    ),
    Command(
        "query",
        "query BUNDLE [SQL] [--format FORMAT] [-o FILE]",
        "Run read-only SQL on a bundle; - reads the SQL from stdin, and none lists the tables and views",
        flags=(
            Flag("--format", "format", "How to print rows (default: table)", _one_of("table", "csv", "json")),
            Flag("-o", "output", "Write to FILE, not to stdout", _FILE),
        ),
        operands=(_BUNDLE, Value("SQL", values.word)),
        required_operands=1,
    ),
    Command(
        "report",
        "report BUNDLE [-o FILE.html] [--open]",
        "Write one offline HTML page: findings, a timeline, a flame graph, tables and source",
        flags=(
            Flag("-o", "output", "Write to FILE (default: the bundle's name, with .html)", _FILE),
            _OWN,
            Flag("--open", "open", "Show it in a browser"),
        ),
        operands=(_BUNDLE,),
        required_operands=1,
    ),
    Command("doctor", "doctor", "Show what works on this machine as this user, and how to get the rest"),
    Command(
        "completion",
        "completion bash|zsh|fish",
        "Print the completion script for a shell",
        operands=(_one_of("bash", "zsh", "fish"),),
        required_operands=1,
    ),
)

MODE_FLAGS = tuple(flag for mode in MODES for flag in mode.chosen_by)


def flags_of(command: Command) -> tuple[Flag, ...]:
    return (*command.chosen_by, *command.flags, HELP)
