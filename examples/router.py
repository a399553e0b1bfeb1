"""A router sends each support ticket to a specialist, who picks the action to take.

python examples/router.py "I was charged twice for one order."
"""

import os
import sys
from typing import TypedDict

from langchain_core.messages import HumanMessage, SystemMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph

model = ChatOpenAI(
    model=os.environ.get("MODEL", "gpt-4.1-mini"), temperature=0, extra_body={"max_tokens": 6}
)

ROUTER = "Which desk should get this ticket: billing, shipping or account? Reply with one word."
DESKS = {
    "billing": "You work in billing. Reply with the action to take: refund or invoice.",
    "shipping": "You work in shipping. Reply with the action to take: track or redirect.",
    "account": "You look after accounts. Reply with the action to take: reset or close.",
}


class Ticket(TypedDict):
    ticket: str
    desk: str
    answer: str


def ask(instructions: str, state: Ticket) -> str:
    reply = model.invoke([SystemMessage(instructions), HumanMessage(state["ticket"])])
    return reply.text.strip().lower()


def route(state: Ticket) -> dict[str, str]:
    reply = ask(ROUTER, state)
    return {"desk": next((desk for desk in DESKS if desk in reply), "account")}


builder = StateGraph(Ticket).add_node("router", route).add_edge(START, "router")
for name, prompt in DESKS.items():
    builder.add_node(name, lambda state, prompt=prompt: {"answer": ask(prompt, state)})
graph = builder.add_conditional_edges("router", lambda state: state["desk"], list(DESKS)).compile()

if __name__ == "__main__":
    print(graph.invoke({"ticket": sys.argv[1]})["answer"])
