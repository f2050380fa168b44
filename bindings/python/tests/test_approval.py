"""Approval hooks, and runs that wait for an answer."""

import sys

import pytest
from shop_tools import price_and_pay
from toolscript import Allow, Checkpoint, Deny, Later, Replace, Runtime, Tool

SCRIPT = "const cents = await tools.price(); await tools.pay({cents}).catch(e => `${e.kind}: ${e.message}`)"


def shop(log):
    price, pay = price_and_pay(log)
    return Runtime([price, Tool(pay, needs_approval=True)])


def ask_later(call):
    return Later() if call.needs_approval else Allow()


@pytest.mark.parametrize(
    ("answer", "text", "payments"),
    [
        (True, "paid", ["pay 550"]),
        (Replace({"cents": 1}), "paid", ["pay 1"]),
        (Deny("too dear"), "too dear", []),
        (False, "denied", []),
        (None, "an approval must be True, False", []),
        ("no", "an approval must be True, False", []),
    ],
)
async def test_the_hook_decides(answer, text, payments):
    log = []

    async def approve(call):
        return answer if call.tool == "pay" and call.args == {"cents": 550} else True

    assert text in (await shop(log).session(approve=approve).exec(SCRIPT)).text
    assert log == ["price", *payments]


async def test_without_a_hook_a_gated_tool_is_denied():
    log = []
    assert (await shop(log).session().exec(SCRIPT)).text.startswith("denied")
    assert log == ["price"]


async def test_a_child_cannot_allow_what_its_parent_denies():
    log = []
    parent = shop(log).session(approve=lambda call: call.tool != "pay")
    assert (await parent.child(approve=lambda call: True).exec(SCRIPT)).text.startswith("denied")
    assert log == ["price"]


async def test_a_run_resumes_in_a_new_process_with_no_call_repeated(python):
    paused = await shop([]).session(approve=ask_later).exec(SCRIPT)
    assert [(call.tool, call.args) for call in paused.checkpoint.pending] == [("pay", {"cents": 550})]
    program = """
        import sys, test_approval
        from toolscript import Checkpoint
        log, checkpoint = [], Checkpoint.from_json(sys.argv[1])
        session = test_approval.shop(log).session(approve=test_approval.ask_later)
        print(session.resume_sync(checkpoint, {checkpoint.pending[0].id: True}).text, log)
    """
    assert python(program, paused.checkpoint.to_json()) == "paid ['pay 550']"


async def test_a_call_with_no_decision_stays_put_off():
    log = []
    session = shop(log).session(approve=ask_later)
    checkpoint = (await session.exec(SCRIPT)).checkpoint
    assert (await session.resume(checkpoint, {})).checkpoint.pending == checkpoint.pending
    with pytest.raises(ValueError, match="no call 'other' waits"):
        await session.resume(checkpoint, {"other": True})
    with pytest.raises(ValueError, match="checkpoint"):
        Checkpoint.from_json("{}")
    assert log == ["price"]


def test_a_hook_that_exits_denies_only_its_call():
    log = []
    session = shop(log).session(approve=lambda call: call.tool != "pay" or sys.exit(3))
    assert session.exec_sync(SCRIPT).output == "denied: pay was denied: the approval hook failed: SystemExit: 3"
    assert log == ["price"]
