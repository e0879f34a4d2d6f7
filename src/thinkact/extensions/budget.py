"""Holds each user to a budget, over all the threads and processes that share a journal."""

from __future__ import annotations

import asyncio
import logging
import threading
from collections.abc import Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, get_args
from weakref import WeakValueDictionary

from thinkact.core.bill import Bill
from thinkact.core.concurrency import PerProcess, in_new_thread
from thinkact.core.errors import ClaimLost, OverBudget, ThinkactError, check_version
from thinkact.core.journal import Journal
from thinkact.core.messages import Json
from thinkact.core.model import Pieces, Request, Send
from thinkact.core.money import Budget, Period
from thinkact.journal.ledger import Charge, Ledger
from thinkact.tools.context import Context
from thinkact.tools.toolset import Toolset

FORMAT = 1
_DAYS_KEPT = 35

log = logging.getLogger("thinkact")


@dataclass(frozen=True)
class Meter(Toolset):
    """Refuses a request once its user's budget is spent, and counts what each reply costs.

    Nothing is reserved, so runs never wait for each other, and the replies that are under way when
    the budget runs out still end.

    Args:
        budget: Without one, it only keeps the cost of attempts that are cut short.
        journal: Where to count, for runs whose threads are not kept there.
    """

    budget: Budget | None = None
    journal: Journal | None = None
    inherited = True

    async def around_model(self, request: Request, context: Context[Any], proceed: Send) -> Pieces:
        journal, bill, price = self.journal or context.journal, context.bill, context.profile.price
        assert journal
        assert bill
        account = None
        if (budget := self.budget) and price:
            account, now = _Account.of(journal, context.user), context.now
            spent = await in_new_thread(lambda: account.spent(budget.per, now, price.currency))
            if spent >= Decimal(budget.cost):
                raise OverBudget(f"This user's budget for the {budget.per} is spent.")
        try:
            async with aclosing(proceed(request)) as pieces:
                async for piece in pieces:
                    yield piece
        finally:
            if account or self.journal or bill.earlier or (bill.cut_short and bill.usage.cost):
                await self._count(bill, account, journal, context)

    async def _count(
        self, bill: Bill, account: _Account | None, journal: Journal, context: Context[Any]
    ) -> None:
        owed, unrecorded = [], []
        for each in (*bill.earlier, bill):
            usage = each.usage
            if account and not each.counted:  # a sub-agent may have a second meter
                each.counted = True
                owed.append(usage)
            # The report takes from a thread only its replies, as each has one model and one id.
            if each is not bill or bill.cut_short or (self.journal and usage.input_tokens):
                unrecorded.append(Charge(each.id, context.user, each.time, each.model, usage))

        def write() -> None:
            try:
                for usage in owed:
                    if account and usage.cost:
                        account.add(usage.cost, context.now, usage.currency)
                Ledger(journal).add(unrecorded)
            except ThinkactError as error:  # the reply is paid for, so it must not be lost too
                log.error("The cost of a reply could not be counted: %s", error)

        await asyncio.shield(in_new_thread(write))


class _Account:
    """One user's totals, by period and currency. Replies that end together share one write."""

    @staticmethod
    def of(journal: Journal, user: str | None) -> _Account:
        """The one that this process's runs share."""
        lock, accounts = _accounts.get()
        with lock:
            return accounts.setdefault((id(journal), user), _Account(journal, user))

    def __init__(self, journal: Journal, user: str | None) -> None:
        self._ledger, self._user = Ledger(journal), user
        self._writing = threading.Lock()
        self._owed: list[tuple[str, Decimal]] = []

    def spent(self, per: Period, now: datetime, currency: str) -> Decimal:
        name = _total_name(per, now, currency)
        if name not in (totals := self._read()):
            with self._writing:
                if name not in (totals := self._read()):
                    totals = self._begin(name, _start(per, now), now, currency)
        return Decimal(totals[name])

    def _begin(self, name: str, start: datetime, now: datetime, currency: str) -> Json:
        """Start a period's total from the ledger, so that a new budget counts what came before."""
        until = now.timestamp() + 60  # another machine's clock may be a little ahead
        charges = self._ledger.charges(user=self._user, since=start.timestamp(), until=until)
        own = (c.usage for c in charges if c.user == self._user and c.usage.currency == currency)
        before = sum(usage.cost or 0 for usage in own)
        oldest = (now - timedelta(_DAYS_KEPT)).date().isoformat()

        def change(data: Json | None) -> Json:
            recent = {key: total for key, total in _totals(data).items() if key >= oldest}
            return {"v": FORMAT, "totals": {name: str(before), **recent}}

        return _totals(self._update(change))

    def add(self, cost: Decimal, now: datetime, currency: str) -> None:
        """Return once the cost is in each of the user's current totals."""
        self._owed.extend([(_total_name(per, now, currency), cost) for per in get_args(Period)])
        with self._writing:
            if not (owed := self._owed[:]):
                return

            def change(data: Json | None) -> Json:
                totals = _totals(data)
                for name, amount in owed:
                    if name in totals:
                        totals[name] = str(Decimal(totals[name]) + amount)
                return {"v": FORMAT, "totals": totals}

            self._update(change)
            del self._owed[: len(owed)]

    def _update(self, change: Callable[[Json | None], Json]) -> Json | None:
        while True:
            with suppress(ClaimLost):  # this process stalled and wrote nothing, so it tries again
                return self._ledger.totals.update(self._user or "", change, user=self._user)

    def _read(self) -> Json:
        entry = self._ledger.totals.get(self._user or "")
        return _totals(entry.data if entry else None)


_accounts = PerProcess(
    lambda: (threading.Lock(), WeakValueDictionary[tuple[int, str | None], _Account]())
)


def _totals(data: Json | None) -> Json:
    if data is None:
        return {}
    check_version("A user's spending", data["v"], FORMAT)
    return dict(data["totals"])


def _start(per: Period, now: datetime) -> datetime:
    days = {"day": 0, "week": now.weekday(), "month": now.day - 1}[per]
    return (now - timedelta(days)).replace(hour=0, minute=0, second=0, microsecond=0, fold=0)


def _total_name(per: Period, now: datetime, currency: str) -> str:
    """It has the date and no zone, so that a user who changes zone gets no second budget."""
    return f"{_start(per, now).date()} {per} {currency}"
