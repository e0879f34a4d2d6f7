"""Runs that write to SQLite at once share commits, and nothing else."""

import asyncio

from thinkact import Agent, ThreadBusy
from thinkact.testing import ScriptedModel


async def test_a_write_that_fails_takes_no_other_runs_with_it(tmp_path):
    together = asyncio.Barrier(12)

    class Meeting(ScriptedModel):
        async def stream(self, request):
            if await together.wait() == 0:
                agent.threads.store.journal.claim("5", "other", 60, force=True)
            await together.wait()
            yield "Done"

    agent = Agent(Meeting([]), journal=tmp_path / "j.db")
    runs = (agent.arun("Go", thread=str(number)) for number in range(12))
    results = await asyncio.gather(*runs, return_exceptions=True)
    assert isinstance(results.pop(5), ThreadBusy)
    reader = Agent(Meeting([]), journal=tmp_path / "j.db").threads
    assert [event.type for event in reader.get("5").events] == ["message"]
    for result in results:
        assert (result.answer, reader.get(result.thread.id).events) == (
            "Done",
            result.thread.events,
        )
        assert reader.delete(result.thread.id)  # so its claim has ended
