"""Every call that a run is charged for, and the answers that came."""

import json
from dataclasses import dataclass
from typing import Any

from burnish.core import Reply, Spend, to_json
from burnish.store.database import Store


@dataclass(frozen=True, slots=True)
class Answer:
    """A reply, and any plain JSON with which its caller can rebuild the model's own message."""

    reply: Reply
    payload: Any = None


@dataclass(frozen=True)
class Calls:
    store: Store
    run: int

    def reserve(
        self, key: str, role: str, model: str, tokens: int, cost: float | None, seconds: float
    ) -> int:
        """The tokens and cost are estimates, which stand if no answer ever comes."""
        rows = self.store.query(
            "INSERT INTO calls (run, key, role, model, tokens, cost, seconds) "
            "VALUES (?, ?, ?, ?, ?, ?, ?) RETURNING id",
            *(self.run, key, role, model, tokens, cost, seconds),
        )
        return int(rows[0][0])

    def settle(self, call: int, answer: Answer, seconds: float) -> None:
        reply = answer.reply
        self.store.query(
            "UPDATE calls SET answer = ?, tokens = ?, cost = ?, seconds = ? WHERE id = ?",
            *(to_json(answer), reply.input_tokens + reply.output_tokens, reply.cost, seconds, call),
        )

    def refund(self, call: int) -> None:
        self.store.query("DELETE FROM calls WHERE id = ?", call)

    def answered_keys(self) -> set[str]:
        sql = "SELECT key FROM calls WHERE run = ? AND answer IS NOT NULL"
        return {row[0] for row in self.store.query(sql, self.run)}

    def answer(self, key: str) -> Answer:
        sql = "SELECT answer FROM calls WHERE run = ? AND key = ? AND answer IS NOT NULL"
        stored = json.loads(self.store.query(sql, self.run, key)[0][0])
        return Answer(Reply(**stored["reply"]), stored["payload"])

    def inherit(self, parent: int) -> None:
        """Take over another run's answers without being charged for them."""
        self.store.query(
            "INSERT INTO calls (run, key, role, model, charged, seconds, answer) "
            "SELECT ?, key, role, model, 0, 0, answer FROM calls "
            "WHERE run = ? AND answer IS NOT NULL AND role != 'rewriter'",
            *(self.run, parent),
        )

    def spend(self) -> Spend:
        calls, tokens, cost, unpriced, seconds = self.store.query(
            "SELECT count(*), total(tokens), total(cost), count(tokens) - count(cost), "
            "coalesce(max(seconds), 0) FROM calls WHERE run = ? AND charged",
            self.run,
        )[0]
        return Spend(calls, int(tokens), None if unpriced else cost, seconds / 60)

    def by_role(self) -> dict[str, int]:
        sql = "SELECT role, count(*) FROM calls WHERE run = ? AND charged GROUP BY role"
        return {row[0]: row[1] for row in self.store.query(sql, self.run)}
