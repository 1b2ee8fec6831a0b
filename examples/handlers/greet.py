"""A pipe handler: redrive work --pipe 'python3 examples/handlers/greet.py'"""

import json
import sys
import traceback
from typing import Any


class PermanentError(Exception):
    """Trying again cannot help."""


def handle(payload: Any, attempt: int) -> None:
    if not isinstance(payload, dict) or "name" not in payload:
        raise PermanentError("the payload has no name")
    print(f"Hello, {payload['name']} (attempt {attempt})")


def answer(message: dict[str, Any]) -> dict[str, str]:
    try:
        handle(json.loads(message["payload"]), message["attempt"])
    except (PermanentError, json.JSONDecodeError) as error:
        return {"outcome": "permanent", "error_kind": type(error).__name__, "error": str(error)}
    except Exception as error:  # noqa: BLE001 - any other fault is the worker's to retry
        return {
            "outcome": "retry",
            "error_kind": type(error).__name__,
            "error": traceback.format_exc(),
        }
    return {"outcome": "done"}


for line in sys.stdin.buffer:
    request = json.loads(line)
    # Without the flush, the answer would stay in Python's buffer.
    print(json.dumps({"id": request["id"], **answer(request)}), flush=True)
