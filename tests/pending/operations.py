"""An operations assistant with each kind of suspension. Registries on one store stand for separate processes."""

from collections import Counter

from toolwire import Context, Resumption, ToolRegistry, testing


def make_response(*calls):
    return testing.response("anthropic", *calls)


def make_operations_registry(store, runs: Counter, job_ids: list, **options):
    tools = ToolRegistry(store, **options)

    def announce_deploy(resumption: Resumption):
        runs["announce"] += 1
        return f"{resumption.input['service']} {resumption.answer} by {resumption.decision.by}"

    @tools.tool.approval(on_resume=announce_deploy)
    def deploy(service: str, ctx: Context):
        runs["deploy"] += 1
        job_ids.append(ctx.pending_id)
        return ctx.suspend_for_job(message="Deploying")

    @tools.tool(suspendable=True)
    def back_up(ctx: Context):
        runs["back_up"] += 1
        job_ids.append(ctx.pending_id)
        return ctx.suspend_for_job()

    def continue_report(resumption: Resumption, ctx: Context):
        runs[f"report {len(resumption.state)}"] += 1
        answers = [*resumption.state, resumption.answer]
        return answers if len(answers) == 2 else ctx.suspend_for_input("Copies?", answer_type=int, state=answers)

    @tools.tool(on_resume=continue_report)
    def report(ctx: Context):
        runs["report"] += 1
        return ctx.suspend_for_input("Address?", state=[])

    @tools.tool.approval(editable=True)
    def refund(amount: int):
        runs[f"refund {amount}"] += 1
        return f"Refunded {amount}."

    def summarize(resumption: Resumption):
        runs[f"summarize {resumption.input['depth']}"] += 1
        return " ".join(result.text for result in resumption.answer.results)

    @tools.tool(on_resume=summarize)
    def delegate(depth: int, ctx: Context, inner: str = "refund"):
        runs[f"delegate {depth}"] += 1
        calls = [("delegate", {"depth": depth - 1, "inner": inner})] if depth else make_inner_calls(inner)
        turn = tools.dispatch_all("anthropic", make_response(*calls))
        return turn.results[0].text if turn.finished else ctx.suspend_for_turn(turn)

    @tools.tool(sequential=True)
    def notify():
        runs["notify"] += 1
        return "Notified."

    return tools


def make_inner_calls(inner):
    return [("refund", {"amount": 1}), ("refund", {"amount": 2})] if inner == "refund" else [(inner, {})]
