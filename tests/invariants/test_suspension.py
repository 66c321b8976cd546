"""Questions, jobs and nested approvals: each step runs at most once, and only its own answer resumes it."""

import pytest

from tests.invariants.drivers.base import Capability
from tests.invariants.entry_points import requires, select_drivers
from toolwire import ANY_OWNER, Answer, Approve, Context, Deny, Fail

SURVEY, DEPLOY, DELEGATE = ("survey", {}), ("deploy", {}), ("delegate", {})


@pytest.fixture
def survey_tool(bank):
    def ask_next_question(resumption, ctx: Context):
        bank.executions.append(resumption.answer)
        if resumption.state is None:
            return ctx.suspend_for_input("Which city?", state=resumption.answer)
        return f"{resumption.state} in {resumption.answer}"

    @bank.tools.tool(on_resume=ask_next_question)
    def survey(ctx: Context):
        bank.executions.append("start")
        return ctx.suspend_for_input("Which name?")


@pytest.fixture
def job_ids(bank):
    ids = []

    @bank.tools.tool(suspendable=True)
    def deploy(ctx: Context):
        ids.append(ctx.pending_id)
        return ctx.suspend_for_job(message="Deploying")

    return ids


@requires(Capability.APPROVALS)
def test_questions_run_each_step_once(bank, driver, survey_tool):
    assert driver.complete(SURVEY, "Porto").results == ["Porto in Porto"]
    assert bank.executions == ["start", "Porto", "Porto"]


@requires(Capability.RESUMPTION)
def test_repeated_answer_does_not_answer_next_question(bank, driver, survey_tool):
    first = driver.start(SURVEY)
    second = driver.resume(first, Answer("Ana"))
    assert [request.prompt for request in first.requests + second.requests] == ["Which name?", "Which city?"]
    assert driver.resume(first, Answer("Bob")).results == []
    assert driver.resume(second, Answer("Porto")).results == ["Ana in Porto"]
    assert bank.executions == ["start", "Ana", "Porto"]


@requires(Capability.RESUMPTION)
def test_invalid_answer_leaves_question_pending(bank, driver):
    @bank.tools.tool(suspendable=True)
    def survey(ctx: Context):
        return ctx.suspend_for_input("How many?", answer_type=int)

    paused = driver.start(SURVEY)
    assert driver.resume(paused, Answer("many")).results == []
    assert driver.resume(paused, Answer(3)).results == ["3"]


@requires(Capability.RESUMPTION)
def test_denied_question_reports_that_tool_started(bank, driver, survey_tool):
    assert "started" in driver.resume(driver.start(SURVEY), Deny()).text
    assert (bank.list_pending_calls(), bank.executions) == ([], ["start"])


@requires(Capability.RESUMPTION, Capability.OWNER_ISOLATION)
def test_other_owner_cannot_answer_question(bank, driver, survey_tool):
    driver.resume(driver.start(SURVEY), Answer("Bob"), user="bob")
    assert [call.prompt for call in bank.tools.pending(driver.get_owner("ana"))] == ["Which name?"]
    assert bank.executions == ["start"]


def test_job_stays_pending_until_server_code_settles_it(bank, driver, job_ids):
    assert driver.start(DEPLOY).results == []
    assert [(call.id, call.reason) for call in bank.list_pending_calls()] == [(job_ids[0], "job")]
    turn = bank.tools.settle(job_ids[0], Answer("Deployed."), owner=driver.get_owner("ana"))
    assert turn.results[0].text == "Deployed."


@requires(Capability.RESUMPTION)
@pytest.mark.parametrize("decision", [Answer("Deployed."), Fail("Build failed.")], ids=["answer", "fail"])
def test_job_outcome_reaches_conversation(bank, driver, job_ids, decision):
    paused = driver.start(DEPLOY)
    bank.tools.settle(job_ids[0], decision, owner=ANY_OWNER, resume=False)
    assert ("Deployed." if isinstance(decision, Answer) else "Build failed.") in driver.resume(paused).text
    assert len(job_ids) == 1


@select_drivers(lambda driver_type: not driver_type.is_server_code)
def test_client_cannot_settle_job_or_read_its_id(bank, driver, job_ids):
    paused = driver.start(DEPLOY)
    assert job_ids[0] not in paused.displayed
    for decision in (Answer("Deployed."), Approve(), Deny()):
        driver.resume(paused, decision)
        assert [call.id for call in bank.list_pending_calls()] == job_ids


@requires(Capability.APPROVALS)
def test_twice_nested_approval_runs_each_step_once(bank, driver):
    bank.add_payment_tool()
    bank.add_subagent_tool("billing")
    bank.add_subagent_tool("delegate", ("billing", {}))
    assert driver.complete(DELEGATE).results == ["Paid 5."]
    assert bank.executions == ["start delegate", "start billing", 5, "resume billing", "resume delegate"]


@requires(Capability.RESUMPTION)
def test_nested_approval_displays_inner_call_and_ignores_repeat(bank, driver):
    bank.add_payment_tool()
    bank.add_subagent_tool()
    paused = driver.start(DELEGATE)
    assert [request.arguments for request in paused.requests] == [{"amount": 5, "currency": "EUR"}]
    for _ in range(2):
        assert driver.resume(paused, Approve()).results == ["Paid 5."]
    assert bank.executions == ["start delegate", 5, "resume delegate"]


@requires(Capability.APPROVALS)
def test_nested_approval_needs_inner_approver(bank, driver):
    bank.add_payment_tool(approver=lambda call, by: by == "maria")
    bank.add_subagent_tool()
    driver.complete(DELEGATE)
    assert [(call.name, call.owner) for call in bank.list_pending_calls()] == [("pay", driver.get_owner("ana"))]
    assert bank.executions == ["start delegate"]
