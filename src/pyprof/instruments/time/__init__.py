"""-timeprofiler samples the stacks of running threads. -allthreadstates adds waiting threads and tasks."""

from pyprof.descriptor import Descriptor, Metric, Part, Unit

TIME_PROFILER = Descriptor(
    "timeprofiler",
    "Sampled Python and native stacks: where the time goes",
    recorder=Part(f"{__name__}.record.instrument:TimeProfiler"),
    flags=("window_ns", "stacks", "all_thread_states"),
    in_bare_launch=True,
    timed=True,
    includes=("startup", "hangs"),
    metrics=(Metric("cpu", "CPU time", Unit.SAMPLES, Part(f"{__name__}.metrics:Cpu", 10)),),
    summary=Part(f"{__name__}.cpu_summary:TimeProfiler", 20),
    findings=Part(f"{__name__}.cpu_findings:CPU_RULES", 10),
    json=Part(f"{__name__}.json:add_samples", 10),
    chrome=Part(f"{__name__}.chrome:add_samples", 20),
)
THREAD_STATES = Descriptor(
    "allthreadstates",
    tables=("waits", "task_waits", "task_passes", "task_owners"),
    includes=("stalls",),
    explains_waits=True,
    metrics=(
        Metric("wall", "Wall time of threads", Unit.SAMPLES, Part(f"{__name__}.metrics:Wall", 20)),
        Metric("tasks", "Time in suspended tasks", Unit.SAMPLES, Part(f"{__name__}.metrics:Tasks", 30)),
    ),
    summary=Part(f"{__name__}.waits_summary:ThreadStates", 30),
    findings=Part(f"{__name__}.wait_findings:WAIT_RULES", 30),
    json=Part(f"{__name__}.json:add_waits", 20),
    chrome=Part(f"{__name__}.chrome:add_waits", 30),
    page=Part(f"{__name__}.page:add", 60),
)
