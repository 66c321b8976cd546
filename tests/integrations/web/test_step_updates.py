"""Jobs, questions, inner approvals and grants in a chat, with the real `useChat` core and the real AG-UI client."""

import json

import pytest
from pydantic import Secret, SecretStr

from tests.integrations.web.pages import wait_until
from tests.integrations.web.shop import GO, PAY, Shop
from toolwire import ANY_OWNER, Answer, Approve, Context, Fail, Resumption

DEPLOY, EXPORT, DELEGATE = ("deploy", {}), ("export", {}), ("delegate", {})
STARTED_RESULT = "This call has started and has not finished. Its result will follow. Do not make it again."
code_mode = pytest.mark.parametrize("registry_options", [{"code_mode": True}])


def register_tools(shop, job_ids):
    tools = shop.tools

    @tools.tool(suspendable=True)
    def deploy(ctx: Context):
        job_ids.append(ctx.pending_id)
        return ctx.suspend_for_job(message="Deploying")

    @tools.tool.approval(suspendable=True)
    def release(ctx: Context):
        return deploy(ctx)

    def ask_for_count(resumption: Resumption, ctx: Context):
        if resumption.state is None:
            return ctx.suspend_for_input("How many?", answer_type=int, state=resumption.answer)
        return [resumption.state, resumption.answer]

    @tools.tool(on_resume=ask_for_count)
    def export(ctx: Context):
        return ctx.suspend_for_input("To whom?")

    @tools.tool(on_resume=ask_for_count)
    def build(ctx: Context):
        return deploy(ctx)

    @tools.tool(on_resume=lambda resumption: [result.status for result in resumption.answer.results])
    def delegate(ctx: Context, name: str = "pay"):
        # The inner call has the same id as the outer one.
        call = {"id": "call_0", "type": "function", "function": {"name": name, "arguments": '{"amount": 7}'}}
        return ctx.suspend_for_turn(tools.dispatch_all("openai", {"role": "assistant", "tool_calls": [call]}))

    @tools.tool.approval(rememberable=True)
    def remind(number: int):
        shop.executions.append(number)
        return "Reminded."

    @tools.tool.approval(approver=lambda call, by: by == "maria")
    def refund(amount: int):
        return "Refunded."


@pytest.fixture(autouse=True)
def job_ids(shop):
    job_ids = []
    register_tools(shop, job_ids)
    return job_ids


def finish_job(shop, job_id, decision=None):
    shop.tools.settle(job_id, decision or Answer("Deployed."), owner=ANY_OWNER, resume=False)


def run_program(code):
    return "run_code", {"code": code}


@pytest.mark.parametrize("name", ["deploy", "release"])
def test_job_is_displayed_with_progress_and_resumes_reply(shop, page, job_ids, name):
    shop.queue_responses((name, {}), "Done.")
    view = page.run("send", "Go")
    if name == "release":
        view = page.run("approve", name, True)
    assert (view.states, view.error, view.postCount) == ([(name, "running")], None, 1 + (name == "release"))
    assert page.get_transcript()["status"] == "waiting"

    shop.tools.report_progress(job_ids[0], 1, 4, owner=ANY_OWNER)
    for view in (page.run("retry"), page.reload().get_view()):
        (call,) = view.calls
        assert call["metadata"]["jobs"] == [{"name": name, "message": "Deploying", "progress": {"done": 1, "total": 4}}]
        assert not any(part in json.dumps(view.messages) for part in job_ids[0].replace(":1:", ".").split("."))

    finish_job(shop, job_ids[0])
    assert page.get_transcript()["status"] == "settled"
    view = page.run("retry")
    assert (view.states, view.texts, len(job_ids)) == ([(name, "ok")], ["Done."], 1)
    assert shop.summarize_model_input() == ["Go", name, "Deployed."]


def test_page_cannot_settle_job(shop, page, job_ids):
    shop.queue_responses(DEPLOY)
    page.run("send", "Go")
    for action in (("answer", "deploy", "Forged."), ("withdraw", "deploy"), ("fail", "deploy", "Forged.")):
        tab = page.reload()
        tab.run(*action)
        tab.run("retry")
    assert ([call.id for call in shop.tools.pending("ana")], len(shop.model_inputs)) == (job_ids, 1)


@pytest.mark.parametrize(("decision", "state"), [(Answer("Finished."), "ok"), (Fail("Finished."), "error")])
def test_new_message_closes_approval_and_keeps_job(shop, page, job_ids, decision, state):
    shop.queue_responses([DEPLOY, PAY], "Not yet.", "Yes.")
    page.run("send", "Go")
    assert page.run("send", "Is it done?").texts == ["Not yet."]
    assert shop.summarize_model_input()[2] == STARTED_RESULT
    assert page.get_transcript()["status"] == "waiting"

    finish_job(shop, job_ids[0], decision)
    assert page.reload().get_view().states == [("deploy", state), ("pay", "denied")]
    page.run("send", "And now?")
    assert "Finished." in shop.summarize_model_input()[2]


def test_regenerate_keeps_running_job(shop, page, job_ids):
    shop.queue_responses(DEPLOY, "It is running.", "Yes.")
    page.run("send", "Go")
    view = page.run("regenerate")
    assert (view.states, view.texts) == ([("deploy", "running")], ["It is running."])
    finish_job(shop, job_ids[0])
    page.run("send", "Done?")
    assert shop.summarize_model_input() == ["Go", "deploy", "Deployed.", "It is running.", "Done?"]


@pytest.mark.parametrize("reloads", [False, True])
def test_each_question_is_a_card(shop, page, reloads):
    shop.queue_responses(EXPORT, "Sent.")
    outer, question = page.run("send", "Go").calls
    assert (outer["state"], question["state"]) == ("running", "open")
    assert question["metadata"].items() >= {"prompt": "To whom?", "parentToolCallId": outer["id"]}.items()

    stale_tab = page.copy()
    page = page.reload() if reloads else page
    view = page.run("answer", "export", "ben")
    assert view.calls[-1]["metadata"]["answerSchema"] == {"type": "integer"}
    assert stale_tab.run("answer", "export", "9").states == view.states  # It does not answer the second question.

    page = page.reload() if reloads else page
    assert page.run("answer", "export", "many").error.startswith("The answer was not accepted")
    view = page.run("answer", "export", 3)
    assert (view.states, view.texts, view.error) == ([("export", "ok")] * 3, ["Sent."], None)
    assert page.reload().get_view().states == view.states
    assert shop.summarize_model_input() == ["Go", "export", '["ben",3]']


@pytest.mark.parametrize("call", [EXPORT, DELEGATE])
def test_new_message_stops_tool_that_waits_for_user(shop, page, call):
    shop.queue_responses(call, "Fine.")
    page.run("send", "Go")
    page.run("send", "Never mind")
    assert "started" in shop.summarize_model_input()[2]
    assert "did not run" not in shop.summarize_model_input()[2]
    assert [state for _, state in page.reload().get_view().states] == ["error", "error"]
    assert shop.tools.pending("ana") == []


@pytest.mark.parametrize("reloads", [False, True])
def test_question_after_job_is_asked_in_latest_reply(shop, page, job_ids, reloads):
    shop.queue_responses(("build", {}), "Not yet.", "Soon.", "Yes.")
    page.run("send", "Go")
    page.run("send", "Is it done?")
    finish_job(shop, job_ids[0])
    # The user has not seen the question, so this message must not close it.
    assert page.run("send", "And now?").calls[-1]["metadata"]["prompt"] == "How many?"
    page = page.reload() if reloads else page
    assert page.run("answer", "build", 2).error is None
    assert page.reload().get_view().states == [("build", "ok")] * 2
    page.run("send", "Done?")
    assert shop.summarize_model_input()[2:4] == ['["Deployed.",2]', "Is it done?"]


@pytest.mark.parametrize(("approved", "state"), [(True, "ok"), (False, "denied")])
def test_inner_approval_is_a_card_beside_outer_calls(shop, page, approved, state):
    shop.queue_responses([DELEGATE, GO], "Done.")
    view = page.run("send", "Go")
    assert (view.states[-1], view.calls[-1]["input"]) == (
        ("pay", "approval-requested"),
        {"amount": 7, "currency": "EUR"},
    )
    second_tab = page.reload()
    for tab in (page, second_tab):
        tab.run("answer", "go", "there")
        view = tab.run("approve", "pay", approved)
        assert (dict(view.states), view.texts) == ({"delegate": "ok", "go": "ok", "pay": state}, ["Done."])
    assert (shop.executions, shop.summarize_model_input()[2]) == ([7] * approved, f'["{state}"]')


def test_inner_call_of_approver_stays_open(shop, page):
    shop.queue_responses(("delegate", {"name": "refund"}), "Not yet.", "Yes.")
    assert page.run("send", "Go").states == [("delegate", "running"), ("refund", "open")]
    page.run("send", "Any news?")
    shop.tools.settle(shop.tools.pending(by="maria")[0].id, Approve(), by="maria", resume=False)
    assert page.reload().get_view().states == [("delegate", "ok"), ("refund", "ok")]


@code_mode
def test_program_approvals_are_settled_in_batches(shop, page, monkeypatch):
    batch_sizes, settle_all = [], shop.tools.asettle_all

    def count_and_settle(ids, *arguments, **options):
        batch_sizes.append(len(ids))
        return settle_all(ids, *arguments, **options)

    monkeypatch.setattr(shop.tools, "asettle_all", count_and_settle)
    code = "await asyncio.gather(*[remind(number=n) for n in range(40)], return_exceptions=True)\nawait pay(amount=99)"
    shop.queue_responses(run_program(f"import asyncio\n{code}"), "Done.")
    assert page.run("send", "Go").states == [("run_code", "running"), *[("remind", "approval-requested")] * 40]
    view = page.run("decideAll", [0, 1])
    assert view.states[1:] == [*[("remind", "denied")] * 2, *[("remind", "ok")] * 38, ("pay", "approval-requested")]
    view = page.run("decideAll")
    assert (view.states[0], view.texts, view.postCount) == (("run_code", "ok"), ["Done."], 3)
    assert (sorted(shop.executions), batch_sizes) == ([*range(2, 40), 99], [2, 38, 1])
    assert shop.summarize_model_input()[2] == '{"paid":99}'


@code_mode
def test_program_job_survives_new_message(shop, page, job_ids):
    shop.queue_responses(run_program("await release()\nawait pay(amount=1)"), "Not yet.", "Yes.")
    page.run("send", "Go")
    assert page.run("decideAll").states == [("run_code", "running"), ("release", "running")]
    page.run("send", "Is it done?")
    finish_job(shop, job_ids[0])
    page = page.reload()
    assert page.run("decideAll").states[-1] == ("pay", "ok")
    page.run("send", "And now?")
    assert shop.summarize_model_input()[2] == '{"paid":1}'


def test_restarted_server_continues_job_and_question(open_page, site, tmp_path):
    def restart_server():
        previous_histories = site.shop.histories
        site.shop = Shop(f"sqlite:///{tmp_path}/calls.db")
        site.shop.histories |= previous_histories
        register_tools(site.shop, job_ids)
        site.shop.serve(context=lambda request: "session")
        return site.shop

    job_ids, page = [], open_page()
    restart_server().queue_responses(("build", {}))
    page.run("send", "Go")
    finish_job(restart_server(), job_ids[0])  # It has no context, so the next reader resumes the tool.
    page = page.reload()
    restart_server().queue_responses("Built.")
    assert page.run("answer", "build", 2).texts == ["Built."]
    assert site.shop.summarize_model_input() == ["Go", "build", '["Deployed.",2]']


@pytest.mark.parametrize(("remember", "last_state"), [("tool", "ok"), ("arguments", "approval-requested")])
def test_grant_applies_to_own_chat(shop, page, open_page, remember, last_state):
    shop.queue_responses(*[("remind", {"number": number}) for number in (1, 1, 2)], "Done.")
    assert page.run("send", "Go").calls[0]["metadata"]["rememberable"] is True
    assert [state for _, state in page.run("decideAll", [], remember).states] == ["ok", "ok", last_state]
    assert [grant.conversation_id for grant in shop.tools.list_grants("ana")] == ["chat"]
    shop.script[:] = [[("remind", {"number": 1})]]
    assert open_page(id="other").run("send", "Go").states == [("remind", "approval-requested")]


def test_grant_is_refused_unless_tool_is_rememberable(shop, page):
    shop.queue_responses([PAY, PAY])
    page.run("send", "Go")
    assert page.run("decideAll", [], "tool").error == "The approval of this call can't be remembered."
    assert (shop.executions, shop.tools.list_grants("ana")) == ([], [])


@pytest.mark.parametrize(("kind", "secret_type"), [("server", Secret[str]), ("approval", SecretStr)])
@pytest.mark.parametrize("name", ["password", "passphrase"])
def test_secret_argument_is_masked(shop, page, kind, secret_type, name):
    def sign_in(user: str, password: secret_type):
        return "Signed in."

    (shop.tools.tool.approval if kind == "approval" else shop.tools.tool)(sign_in)
    shop.queue_responses(("sign_in", {"user": "ana", name: "hunter2"}), "Done.")
    for view in (page.run("send", "Go"), page.reload().get_view()):
        assert view.calls[0]["input"] == {"user": "ana", name: "**********"}
        assert "hunter2" not in json.dumps(view.messages)


def test_inner_and_outer_approvals_are_sent_together(shop, page):
    shop.queue_responses([DELEGATE, PAY, DEPLOY])
    page.run("send", "Go")
    view = page.run("decideAll")
    assert (sorted(shop.executions), view.postCount, view.error) == ([5, 7], 2, None)
    assert sorted(view.states) == [("delegate", "ok"), ("deploy", "running"), ("pay", "ok"), ("pay", "ok")]


@code_mode
@pytest.mark.parametrize("client", ["ai7"])
def test_program_with_unknown_outcome_does_not_block_chat(shop, page):
    @shop.tools.tool(suspendable=True)
    def migrate(ctx: Context):
        return ctx.suspend_for_job(expires_in=0.01)

    shop.queue_responses(run_program("await migrate()"), "Not yet.")
    page.run("send", "Go")
    wait_until(lambda: shop.tools.unknown("ana"))
    assert page.get_transcript()["status"] == "waiting"
    assert page.run("send", "Is it done?").texts == ["Not yet."]
    assert shop.summarize_model_input()[2] == STARTED_RESULT


@code_mode
def test_program_is_limited_by_subset_of_request(shop, page):
    def create_subset(request):
        subset = shop.tools.subset(lambda tool: tool.name == "pay")
        subset.guard(limit_amount)
        return subset

    def limit_amount(run):
        return run.tool.name != "pay" or run.input["amount"] < 10

    shop.serve(tools=create_subset)
    shop.queue_responses(run_program("await pay(amount=1)\nawait pay(amount=99)"), "Sorry.")
    page.run("send", "Go")
    view = page.run("decideAll")
    assert (view.states, shop.executions) == ([("run_code", "error"), ("pay", "ok")], [1])
