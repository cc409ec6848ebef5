"""Overlapping the wait for an iterator's next item with the use of this one."""

from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

T = TypeVar("T")


def one_ahead(items: Generator[T, None, None]) -> Generator[T, None, None]:
    """Yield `items`, none of which is None, while a thread gets the next.

    The first is got in this thread, so that processes which it starts are forked from here.
    """
    with closing(items), ThreadPoolExecutor(1) as thread:
        item = next(items, None)
        while item is not None:
            coming = thread.submit(next, items, None)
            yield item
            item = coming.result()
