"""What a row of the table can ask of a token.

A rule runs before anything else, so it sees the arguments unchecked. It returns only if the request is
allowed: what it cannot make sense of, it refuses.
"""

from collections.abc import Callable
from typing import Any

from qd.engine.commands.core import Result
from qd.engine.state.flows import Flow
from qd.engine.state.state import State
from qd.errors import Refusal
from qd.ops import arguments
from qd.settings.access import Right, Token

Rule = Callable[[Token, dict[str, Any], State], None]


def forbidden(token: Token, right: Right, where: str) -> Refusal:
    return Refusal(
        "forbidden", f"token {token.name!r} lacks the right `{right}` on {where}; use one that has it"
    )


def _on_queue(right: Right) -> Rule:
    def rule(token: Token, args: dict[str, Any], _: State) -> None:
        queue, may = args.get("queue"), token.may[right]
        if type(queue) is not str or not may(queue):
            for name in arguments.queue_names("queue", queue):
                if not may(name):
                    raise forbidden(token, right, f"queue {name!r}")

    return rule


produce = _on_queue(Right.PRODUCE)
consume = _on_queue(Right.CONSUME)
results = _on_queue(Right.RESULTS)
admin = _on_queue(Right.ADMIN)
_monitor = _on_queue(Right.MONITOR)


def has_all_of(token: Token, right: Right, flow: Flow, state: State) -> bool:
    return right in token.everywhere or all(map(token.may[right], state.flows.queues_of(flow)))


def _on_flow(right: Right) -> Rule:
    def rule(token: Token, args: dict[str, Any], state: State) -> None:
        flow = state.flows.look(name := arguments.queue_name("name", args.get("name")))
        if not (has_all_of(token, right, flow, state) if flow else right in token.somewhere):
            raise forbidden(token, right, f"every queue of flow {name!r}")

    return rule


read_flow = _on_flow(Right.RESULTS)
cancel_flow = _on_flow(Right.PRODUCE)


def put(token: Token, args: dict[str, Any], state: State) -> None:
    """Otherwise a queue of one's own would be a way to hold up or cancel the final steps of any flow."""
    produce(token, args, state)
    if "flow" not in args and "messages" not in args:
        return
    messages = args["messages"] if type(args.get("messages")) is list else ()
    names = [it.get("flow") for it in (args, *messages) if type(it) is dict]
    for name in {it for it in names if type(it) is str}:
        if (flow := state.flows.look(name)) and not token.may[Right.PRODUCE](flow.first_queue):
            raise forbidden(token, Right.PRODUCE, f"the queue in which flow {name!r} began")


def _on_topic(right: Right) -> Rule:
    def rule(token: Token, args: dict[str, Any], _: State) -> None:
        if not token.may[right](topic := arguments.queue_name("topic", args.get("topic"))):
            raise forbidden(token, right, f"topic {topic!r}")

    return rule


publish = _on_topic(Right.PRODUCE)
_consume_topic = _on_topic(Right.CONSUME)


def subscribe(token: Token, args: dict[str, Any], state: State) -> None:
    """Otherwise a queue of one's own would be a way to read any topic."""
    admin(token, args, state)
    _consume_topic(token, args, state)
    # A `#` may stand for no word, and its dots must not pass for those that the token's pattern asks for.
    first, *rest = args["topic"].split(".")
    words = [first, *(word for word in rest[:-1] if word != "#"), *rest[-1:]]
    _consume_topic(token, {"topic": "#" if set(words) == {"#"} else ".".join(words)}, state)


def anyone(token: Token, args: dict[str, Any], state: State) -> None:
    """For an operation that shows no queue, or leaves out those that the token cannot see."""


def monitor(token: Token, args: dict[str, Any], state: State) -> None:
    if args.get("queue") is not None:
        _monitor(token, args, state)


def admin_of_some(token: Token, args: dict[str, Any], state: State) -> None:
    """For a listing that leaves out the queues on which the token is no admin."""
    if args.get("queue") is not None:
        admin(token, args, state)
    elif Right.ADMIN not in token.somewhere:
        raise forbidden(token, Right.ADMIN, "any queue")


def admin_of_all(token: Token, args: dict[str, Any], state: State) -> None:
    if Right.ADMIN not in token.everywhere:
        raise forbidden(token, Right.ADMIN, "every queue (`*`)")


def consume_lease(token: Token, args: dict[str, Any], state: State) -> None:
    id_ = arguments.number("lease", args.get("lease"))
    lease = state.lease(id_)
    if not (token.may[Right.CONSUME](lease.queue) if lease else Right.CONSUME in token.somewhere):
        raise forbidden(token, Right.CONSUME, f"the queue of lease {id_}")
    if id_ >= state.next_lease:
        # A waiter on any queue could be given this number between now and the operation.
        raise Refusal("lease_lost", f"lease {id_} was never given out")


# Unlike a rule, these come last. A resend may bring another token, so its outcome is stored whole.


def error_as_seen_by(token: Token | None, error: Result) -> Result:
    """Only the refusal of a `publish` names a queue that its request does not."""
    if "queue" not in error or (token and token.may[Right.MONITOR](error["queue"])):
        return error
    rest = {name: value for name, value in error.items() if name != "queue"}
    return rest | {"message": "a queue that subscribes to this topic is full"}


def result_as_seen_by(token: Token | None, result: Result) -> Result:
    """Of a `publish`, or of an `atomic` and its steps."""
    if "results" in result:
        return {"results": [result_as_seen_by(token, it) for it in result["results"]]}
    if "skipped" not in result:
        return result
    sees = token.may[Right.MONITOR] if token else lambda _: False
    queues = {name: ids for name, ids in result["queues"].items() if sees(name)}
    return {"queues": queues, "skipped": list(filter(sees, result["skipped"]))}
