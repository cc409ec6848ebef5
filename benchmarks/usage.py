"""The CPU time and memory that this process and its children use.

Only Linux tells exact peaks and shares of pages. Elsewhere peaks are polled, and shared pages count
in each process.
"""

import contextlib
import ctypes
import re
import resource
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import psutil
import torch

_POLL_SECONDS = 0.05


def cpu_seconds() -> float:
    """Of this process and of its children, ended or not."""
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    living = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))
    return time.process_time() + ended.ru_utime + ended.ru_stime + living


def held() -> int:
    """The bytes that this process and its children hold, with shared pages counted once."""
    total = 0
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss
    return total


def peak(call: Callable[[], object], device: torch.device) -> int:
    """The most bytes that a call adds on `device`, its result included."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return torch.cuda.max_memory_allocated(device) - before
    if not psutil.LINUX:
        return peak_of_processes(call)
    _return_freed_pages()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _status("VmRSS")
    call()
    return max(_status("VmHWM") - before, 0)


def _return_freed_pages() -> None:
    """Or a call would reuse them unseen."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _status(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def peak_of_processes(call: Callable[[], object]) -> int:
    """The most bytes that a call adds to `held`, as far as polling sees."""
    _return_freed_pages()
    before, finished = held(), Event()

    def watch() -> int:
        most = before
        while not finished.wait(_POLL_SECONDS):
            most = max(most, held())
        return max(most, held())

    with ThreadPoolExecutor(1) as pool:
        most = pool.submit(watch)
        try:
            call()
        finally:
            finished.set()
    return most.result() - before
