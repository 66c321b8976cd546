"""One assistant turn, with a result for each of its calls."""

from typing import Any, cast

from toolwire._utils.ids import generate_token
from toolwire.calls import PendingCall, Stop, ToolResult
from toolwire.errors import CallPending
lazy from toolwire.providers import ParsedResponse, Provider
lazy from toolwire.providers.text_calls import describe_ignored_calls

_ERROR_ATTRIBUTE = "toolwire_turn"
_PENDING_TEXT = "This call has not run yet: it is waiting for a decision. Do not make it again."
_STARTED_TEXT = "This call has started and has not finished. Its result will follow. Do not make it again."
_UNFINISHED_TEXT = "This call has not run yet, or has not finished. Do not make it again."


class Turn:
    """A snapshot of a turn. `settle` and `turn` return a new one."""

    __slots__ = ("_id", "_provider", "_response", "corrected", "just_finished", "metadata", "results")

    def __init__(
        self,
        provider: Provider,
        response: ParsedResponse,
        results: list[ToolResult],
        id: str | None = None,
        just_finished: bool = True,
        metadata: Any = None,
        corrected: bool = False,
    ) -> None:
        self._provider = provider
        self._response = response
        self._id = id
        self.results = results
        """One for each call, in call order."""
        self.just_finished = just_finished
        """True for exactly one caller: the one that should resume the conversation."""
        self.metadata = metadata
        """The `metadata=` given to dispatch."""
        self.corrected = corrected
        """Whether a late result has replaced an "unknown" that the conversation was resumed with."""

    @staticmethod
    def interrupted_by(error: BaseException) -> Turn | None:
        """Return the interrupted turn, with the results so far and the other calls closed.

        Args:
            error: The cancellation, timeout or `KeyboardInterrupt` that dispatch raised.
        """
        return getattr(error, _ERROR_ATTRIBUTE, None) or getattr(error.__cause__, _ERROR_ATTRIBUTE, None)

    @property
    def id(self) -> str:
        if self._id is None:
            self._id = generate_token()
        return self._id

    @property
    def provider(self) -> str:
        return self._provider.name

    @property
    def text(self) -> str:
        """What the model said beside its calls."""
        return self._response.text

    @property
    def stop(self) -> Stop:
        """Why the response ended. Call the model again for "tools" and "continue"."""
        return cast(Stop, self._response.finish_reason)

    @property
    def stop_detail(self) -> str | None:
        """For an abnormal stop, what the provider said or what went wrong. For "done", any call left as text."""
        response = self._response
        return describe_ignored_calls(response) if response.finish_reason == "done" else response.detail

    @property
    def resume_token(self) -> str | None:
        """The provider's token for resuming a turn that it left unfinished, if any."""
        return self._response.resume_token

    @property
    def container_id(self) -> str | None:
        """The ID of Anthropic's code execution container, for the `container=` of the next request."""
        return self._response.container_id

    @property
    def pending(self) -> list[PendingCall]:
        """The calls that wait for a decision or a job, including those of inner turns."""
        return [call for result in self.results for call in result.pending_calls]

    @property
    def finished(self) -> bool:
        """False while a call waits for a decision, or is still running."""
        return all(result.status != "pending" for result in self.results)

    @property
    def messages(self) -> list[Any]:
        """The assistant's turn and then the results, to append to the history."""
        try:
            return self._provider.write_turn(self._response, self.results)
        except CallPending as error:
            error.result = self.find_pending_result()
            raise

    @property
    def provisional_messages(self) -> list[Any]:
        """A valid history while calls wait, in which each says that it has not run yet."""
        results = [_create_provisional_result(result, self._provider) for result in self.results]
        return self._provider.write_turn(self._response, results)

    @property
    def result_messages(self) -> list[Any]:
        """The results alone, for APIs that keep the history."""
        try:
            return self._provider.write_results(self.results)
        except CallPending as error:
            error.result = self.find_pending_result()
            raise

    def find_pending_result(self) -> ToolResult | None:
        """Return the first result that has no outcome yet."""
        return next((result for result in self.results if result.status == "pending"), None)

    def __repr__(self) -> str:
        return f"Turn(id={self.id!r}, stop={self.stop!r}, results={self.results!r})"


def _create_provisional_result(result: ToolResult, provider: Provider) -> ToolResult:
    if result.status != "pending":
        return result
    text = _STARTED_TEXT if result.has_started else _PENDING_TEXT if result.pending else _UNFINISHED_TEXT
    # As an error, it would invite the model to make the call again.
    return ToolResult(result.call, result.name, provider, status="ok", value=text, text=text)


def attach_turn(error: BaseException, turn: Turn) -> None:
    """Attach `turn` to the `error` that interrupted it, for `Turn.interrupted_by`."""
    setattr(error, _ERROR_ATTRIBUTE, turn)
