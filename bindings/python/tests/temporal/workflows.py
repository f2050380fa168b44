"""A user's workflows. They run in Temporal's sandbox."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.exceptions import ActivityError
from toolscript import Deny, Later
from toolscript.temporal import Session, run_script


@workflow.defn
class InTurn:
    @workflow.run
    async def run(self, sources: list[str]) -> list[str]:
        return [(await run_script(source)).text for source in sources]


@workflow.defn
class Together:
    @workflow.run
    async def run(self, sources: list[str]) -> list[str]:
        return [report.ending for report in await asyncio.gather(*map(run_script, sources))]


@workflow.defn
class Impatient:
    @workflow.run
    async def run(self, slow: str, next: str) -> str:
        try:
            return (await asyncio.wait_for(run_script(slow), 2)).text
        except TimeoutError:
            return (await run_script(next)).text


@workflow.defn
class Continued:
    @workflow.run
    async def run(self, store: dict[str, int]) -> str:
        session = Session()
        session.import_store(store)
        report = await session.exec("store('n', (load('n') ?? 0) + 1); load('n')")
        if report.text != "3":
            workflow.continue_as_new(session.export_store())
        return report.text


@workflow.defn
class Guarded:
    @workflow.run
    async def run(self, calls: list[tuple[str, str]]) -> list[str]:
        session = Session(deny=["price"], approve=lambda call: Deny("too dear") if call.args["cents"] > 9 else Later())
        offered = " ".join(tool["description"] for tool in session.definitions())
        return [offered, *[(await session.call(name, args)).text for name, args in calls]]


@workflow.defn
class Apart:
    @workflow.run
    async def run(self, sources: list[str]) -> list[str]:
        return [report.ending for report in await asyncio.gather(*(Session().exec(source) for source in sources))]


@workflow.defn
class Notifying:
    @workflow.run
    async def run(self, source: str) -> str:
        async def notify(call):
            with suppress(ActivityError):
                await workflow.execute_activity("hang", start_to_close_timeout=timedelta(seconds=2))
            return Later()

        return (await Session(approve=notify).exec(source)).ending
