"""A simulated three-node app in which one prompt lacks most of the rules that it needs.

`read` finds a ticket's topic, `route` gives that topic's queue, and `word` puts the queue in the
final form. The faulty node gets a topic wrong unless its prompt has the line "Mind TOPIC.". The
rewriter never says which node failed: it adds such lines to whatever prompt it is shown. With
`opaque`, nodes hand each other codes that tell an onlooker nothing.
"""

import hashlib
import random
import re
from collections import Counter
from itertools import pairwise
from typing import TypedDict

from langgraph.graph import START, StateGraph

from burnish import Case

NODES = ("read", "route", "word")
QUEUES = ("amber", "birch", "cedar", "delta")


class State(TypedDict):
    text: str
    note: str
    answer: str


class Pipeline:
    def __init__(self, faulty, *, seed=0, opaque=False, topics=16):
        self.faulty, self.opaque, self.rng = faulty, opaque, random.Random(seed)
        self.queue_of = {f"topic{n}": QUEUES[n % len(QUEUES)] for n in range(topics)}
        self.known = set(self.rng.sample(sorted(self.queue_of), topics // 4))
        self.rewrites = Counter()
        self._meant = {}

    def cases(self, count):
        topics = self.rng.choices(list(self.queue_of), k=count)
        return [
            Case({"text": f"Ticket {number} is about {topic}."}, self.queue_of[topic])
            for number, topic in enumerate(topics)
        ]

    def graph(self, model):
        def node(name):
            async def run(state):
                given = state.get("note", state["text"])
                reply = await model.ainvoke([("system", f"You {name} tickets."), ("user", given)])
                return {"answer" if name == NODES[-1] else "note": reply.text}

            return run

        builder = StateGraph(State).add_edge(START, NODES[0])
        for name in NODES:
            builder.add_node(name, node(name))
        for pair in pairwise(NODES):
            builder.add_edge(*pair)
        return builder.compile()

    def reply(self, texts):
        """The answer to a request's messages: a node's has two, and the rewriter's one."""
        return self._answer(*texts) if len(texts) == 2 else self._rewrite(texts[0])

    def accuracy(self, prompts):
        minded = set(re.findall(r"Mind (\w+)\.", prompts[self.faulty].text))
        return len((minded | self.known) & set(self.queue_of)) / len(self.queue_of)

    def _answer(self, prompt, given):
        name = re.search(r"You (\w+) tickets", prompt)[1]
        number, topic, believed = self._meant.get(given) or self._read(given)
        if name == self.faulty and topic not in self.known and f"Mind {topic}." not in prompt:
            believed = list(self.queue_of)[(int(topic[5:]) + 1) % len(self.queue_of)]
        queue = self.queue_of[believed]
        if name == "word":
            return queue
        said = f"Ticket {number} " + (f"concerns {believed}" if name == "read" else f"is {queue}")
        said = hashlib.sha1(said.encode()).hexdigest()[:10] if self.opaque else said
        self._meant[said] = number, topic, believed
        return said

    def _read(self, ticket):
        number, topic = re.search(r"Ticket (\d+) is about (\w+)", ticket).groups()
        return number, topic, topic

    def _rewrite(self, request):
        prompt = re.search(r"<current>\s*(.*?)\s*</current>", request, re.S)[1]
        shown = dict.fromkeys(re.findall(r"Input: Ticket \d+ is about (\w+)", request))
        if shown:
            self.rewrites[re.search(r"You (\w+) tickets", prompt)[1]] += 1
        lines = [f"Mind {topic}." for topic in shown if f"Mind {topic}." not in prompt]
        return "\n".join(["<prompt>", prompt, *lines[:2], "</prompt>"])
