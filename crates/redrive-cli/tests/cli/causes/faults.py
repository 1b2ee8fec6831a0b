"""Fails with the fault that is named, at the given depth of calls, with the given value."""

import asyncio
import ctypes
import faulthandler
import json
import logging
import sys
import traceback
import urllib.request
import warnings
from pathlib import Path

fault, depth, value = sys.argv[1], int(sys.argv[2]), sys.argv[3]


class S3NoSuchKeyError(Exception):
    pass


def fail(error):
    raise error


def wrap(action):
    try:
        action()
    except Exception as error:
        raise RuntimeError("cannot charge") from error


def while_handling():
    try:
        {}["email"]
    except KeyError:
        int(value)


async def group(*errors):
    async def task(error):
        raise error

    async with asyncio.TaskGroup() as tasks:
        for error in errors:
            tasks.create_task(task(error))


def check_total():
    assert not value


def check_stock():
    assert not value


def import_parse():
    from json import parse

    parse(value)


def import_stringify():
    from json import stringify

    stringify(value)


def recurse():
    return (value == str(depth) if depth else 0) + recurse()


def logged(error):
    try:
        fail(error)
    except Exception:
        logging.getLogger("shop").exception("job %s failed", value)
        sys.exit(1)


def crash():
    faulthandler.enable()
    ctypes.string_at(0)


FAULTS = {
    "email": lambda: {}["email"],
    "phone": lambda: {}["phone"],
    "file": lambda: Path(f"/missing/{value}").read_text(),
    "class": lambda: fail(S3NoSuchKeyError()),
    "from-key": lambda: wrap(lambda: {}["email"]),
    "from-json": lambda: wrap(lambda: wrap(lambda: json.loads(value))),
    "handling": while_handling,
    "refused": lambda: urllib.request.urlopen(f"http://127.0.0.1:{sys.argv[4]}/{value}"),
    "lines-a": lambda: fail(
        ValueError("the order is not valid\nemail\n  is required\nSee the manual")
    ),
    "lines-b": lambda: fail(
        ValueError("the order is not valid\ntotal\n  is negative\nSee the manual")
    ),
    "group-a": lambda: asyncio.run(group(*[KeyError("email")] * (1 + depth % 4))),
    "group-b": lambda: asyncio.run(
        group(*[TimeoutError("bank"), OSError("disk")][:: 1 if depth else -1])
    ),
    "assert-a": check_total,
    "assert-b": check_stock,
    "stack": recurse,
    "memory": lambda: bytearray(1 << 60),
    "syntax": lambda: compile("total = (1,\n", "cart.py", "exec"),
    "import-a": import_parse,
    "import-b": import_stringify,
    "logged": lambda: logged(ConnectionError("the bank is down")),
    "exit": lambda: sys.exit("the ledger is closed"),
    "crash": crash,
}


def even(left):
    return odd(left - 1) if left else FAULTS[fault]()


def odd(left):
    return even(left - 1) if left else FAULTS[fault]()


if depth:
    warnings.warn("the old API is going away", DeprecationWarning, stacklevel=1)
    if fault != "exit":
        try:
            fail(LookupError("the cache is cold"))
        except LookupError:
            traceback.print_exc()
        print("going on without it", file=sys.stderr)
even(depth)
