"""Reads back the action that Python installs for a signal, puts it in place again, and has a child use it."""

import ctypes
import os
import signal

SA_SIGINFO = 4
KERNEL_CONTEXT_BYTES = 304  # On x86-64, where the siginfo_t follows it.
libc = ctypes.CDLL(None)


class Action(ctypes.Structure):
    _fields_ = [("handler", ctypes.c_void_p), ("mask", ctypes.c_char * 128), ("flags", ctypes.c_long * 2)]


def file_at(address):
    about = (ctypes.c_char_p * 4)()
    assert libc.dladdr(ctypes.c_void_p(address), about)
    return about[0]


def check():
    action, before = Action(), len(caught)
    assert libc.sigaction(signal.SIGUSR1, None, ctypes.byref(action)) == 0
    assert not action.flags[0] & SA_SIGINFO
    assert file_at(action.handler) == file_at(
        ctypes.cast(ctypes.pythonapi.Py_IsInitialized, ctypes.c_void_p).value
    )
    signal.raise_signal(signal.SIGUSR1)
    assert len(caught) == before + 1
    return action


caught = []
signal.signal(signal.SIGUSR1, lambda *_: caught.append(True))
check()
signal.siginterrupt(signal.SIGUSR1, False)
saved = check()
if not os.fork():
    check()
    os._exit(0)
assert os.wait()[1] == 0
assert libc.sigaction(signal.SIGUSR1, ctypes.byref(saved), None) == 0
check()

# A native handler that PyOS_setsig has put back still finds the context in its third argument.
contexts = []
native = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(
    lambda _, about, context: contexts.append((about or 0) - (context or 0))
)
if os.uname().machine == "x86_64":
    ctypes.pythonapi.PyOS_setsig(signal.SIGUSR2, native)
    libc.kill(os.getpid(), signal.SIGUSR2)
    assert contexts == [KERNEL_CONTEXT_BYTES], contexts
print("unharmed")
