"""The application under test, which records each side effect and each write to its store."""

from toolwire import ANY_OWNER, Context, MemoryStore, ToolRegistry, testing

PAY = ("pay", {"amount": 5})


class RecordingStore:
    """A custom store with only the four required methods."""

    def __init__(self):
        self._store = MemoryStore()
        self.get, self.find, self.prune = self._store.get, self._store.find, self._store.prune
        self.written_data = []

    def put(self, row):
        self.written_data.append(row.data)
        return self._store.put(row)


class Bank:
    def __init__(self, **registry_options):
        self.store = RecordingStore()
        self.tools = ToolRegistry(self.store, **registry_options)
        self.executions = []

    def add_payment_tool(self, kind="approval", **options):
        def pay(amount: int, currency: str = "EUR") -> str:
            """Pay a bill."""
            self.executions.append(amount)
            return f"Paid {amount}."

        self.tools.register(pay, kind=kind, **options)

    def add_subagent_tool(self, name="delegate", inner_call=PAY):
        """Add a tool whose sub-agent makes `inner_call`, and that returns its result."""

        def finish_delegation(resumption):
            self.executions.append(f"resume {name}")
            return resumption.answer.results[0].text

        def delegate(ctx: Context):
            """Hand the request to a sub-agent."""
            self.executions.append(f"start {name}")
            turn = self.tools.dispatch_all("openai", testing.response("openai", inner_call), context=ctx.value)
            return ctx.suspend_for_turn(turn) if turn.pending else turn.results[0].text

        self.tools.register(delegate, name=name, on_resume=finish_delegation)

    def list_pending_calls(self):
        return self.tools.pending(ANY_OWNER)
