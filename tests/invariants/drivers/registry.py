"""The registry's own entry points: `call`, dispatch, `call_tool` and the bus."""

import asyncio
import json

from tests.invariants.drivers.base import CONTEXT, Capability, Driver, Outcome, Request
from toolwire import SETTLE, Settlement, testing, tool_channel


def convert_turn(turn):
    return Outcome(
        results=[result.text for result in turn.results] if turn.finished else [],
        requests=[Request(call.id, call.reason, call.arguments, call.prompt) for call in turn.pending],
        displayed=repr(turn.pending),
        state=turn.id,
    )


class CallDriver(Driver):
    limitations = dict.fromkeys(set(Capability) - {Capability.THREADS}, "`call` runs one registered tool, or raises.")
    is_server_code = True

    def send_calls(self, calls, user):
        ((name, arguments),) = calls
        value = self.tools.call(name, arguments, context=CONTEXT, owner=user)
        return Outcome([value if isinstance(value, str) else json.dumps(value)])


class DispatchDriver(Driver):
    is_server_code = can_remember_any_tool = True

    def invoke(self, method, *arguments, **options):
        return getattr(self.tools, method)(*arguments, context=CONTEXT, **options)

    def send_calls(self, calls, user):
        response = testing.response("openai", *calls)
        turn = self.invoke("dispatch_all", "openai", response, owner=user, conversation_id=self.conversation_id)
        return convert_turn(turn)

    def send_decision(self, outcome, decision, user):
        if decision is None:
            return convert_turn(self.invoke("turn", outcome.state, user))
        (turn,) = self.invoke("settle_all", [request.id for request in outcome.requests], decision, owner=user)
        return convert_turn(turn)


class AsyncDispatchDriver(DispatchDriver):
    def invoke(self, method, *arguments, **options):
        return asyncio.run(super().invoke(f"a{method}", *arguments, **options))


class CallToolDriver(DispatchDriver):
    is_deferred = True


class BusDriver(DispatchDriver):
    """Decisions are published on `SETTLE`, and the events are what the user sees."""

    can_edit_in_subset = False  # A subset shares the bus of its root registry.

    def __init__(self, tools):
        super().__init__(tools)
        self.events = []
        tools.bus.subscribe(tool_channel("*", "waiting"), self._record_event)

    def _record_event(self, event):
        self.events.append((event.result.pending_calls, event.result.arguments))

    def send_calls(self, calls, user):
        outcome = super().send_calls(calls, user)
        outcome.displayed = repr(self.events)
        return outcome

    def send_decision(self, outcome, decision, user):
        for request in outcome.requests if decision else ():
            self.tools.bus.publish(SETTLE, Settlement(request.id, decision, user, CONTEXT))
        return super().send_decision(outcome, None, user)
