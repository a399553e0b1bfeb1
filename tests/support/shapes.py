"""The ways in which apps write their prompts. Each gives an app and the prompts to find in it."""

import operator
from dataclasses import dataclass
from typing import Annotated, TypedDict

from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate, PromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_core.tools import tool
from langgraph.graph import END, START, MessagesState, StateGraph
from pydantic import BaseModel, Field

from burnish import Prompt, PromptMiddleware
from tests.support.apps import State, asking, line

SHAPES = {}


def shape(function):
    SHAPES[function.__name__] = function
    return function


@tool
def stock(item: str) -> str:
    """Count an item."""
    return "12"


class Verdict(BaseModel):
    answer: str


@shape
def hard_coded_system_message(model):
    return line(asking(model)), {"answer": "Answer briefly."}


@shape
def only_the_users_message(model):
    def answer(state):
        return {"messages": model.invoke(state["messages"])}

    return line(answer, state=MessagesState), {"answer": ""}


@shape
def f_string_as_the_user_message(model):
    def answer(state):
        return {"answer": model.invoke(f'Reply as {{"a": {{"b": 1}}}} to {state["question"]}').text}

    return line(answer), {"answer": 'Reply as {"a": {"b": 1}} to {question}'}


@shape
def f_string_of_state_and_a_computed_value(model):
    def look_up(state):
        return {"note": state["question"][::-1]}

    async def answer(state):
        shouted = state["question"].upper()
        text = f"Notes: {state['note']}\nThey shout: {shouted}\nBe kind."
        return {"answer": (await model.ainvoke([SystemMessage(text), HumanMessage("Go")])).text}

    return line(look_up, answer), {"answer": "Notes: {note}\nThey shout: {shouted}\nBe kind."}


@shape
def text_that_cannot_be_taken_apart(model):
    def answer(state):
        text = " ".join(["Consider", *state["question"].lower().split()[1:], "now"])
        return {"answer": model.invoke(text).text}

    return line(answer), {"answer": ""}


@shape
def chat_prompt_template(model):
    template = ChatPromptTemplate(
        [("system", 'Reply as {{"a": 1}} in {tongue}.'), ("user", "Please answer this: {question}")]
    ).partial(tongue="French")

    def answer(state):
        return {"answer": (template | model).invoke(state).text}

    found = {"answer": 'Reply as {"a": 1} in {tongue}.'}
    return line(answer), found | {"answer:user": "Please answer this: {question}"}


@shape
def lcel_chain_with_two_calls(model):
    first = PromptTemplate.from_template("Plan for {question}") | model | StrOutputParser()
    second = PromptTemplate.from_template("Follow {plan} to answer {question}") | model
    chain = {"question": RunnablePassthrough()} | RunnablePassthrough.assign(plan=first) | second
    return chain, {
        "chain": "Plan for {question}",
        "chain:user": "Follow {plan} to answer {question}",
    }


@shape
def content_blocks(model):
    def answer(state):
        system = SystemMessage([{"type": "text", "text": "Mind the blocks."}])
        return {"answer": model.invoke([system, HumanMessage(state["question"])]).text}

    return line(answer), {"answer": "Mind the blocks."}


@shape
def agent_with_a_tool(model):
    agent = create_agent(model, [stock], system_prompt="Keep shop.")
    return agent, {"model": "Keep shop.", "model:stock": "Count an item."}


@shape
def agent_with_sync_middleware(model):
    @wrap_tool_call
    def guard(request, handler):
        return handler(request)

    agent = create_agent(model, [stock], system_prompt="Keep shop.", middleware=[guard])
    return agent, {"model": "Keep shop.", "model:stock": "Count an item."}


@shape
def two_agents_in_one_graph(model):
    buyer, seller = (create_agent(model, [stock], system_prompt=p) for p in ("Buy.", "Sell."))
    found = {"buyer/model": "Buy.", "seller/model": "Sell."}
    found |= {f"{name}:stock": "Count an item." for name in found}
    return line(("buyer", buyer), ("seller", seller), state=MessagesState), found


@shape
def agent_invoked_by_a_node_with_its_own_config(model):
    agent = create_agent(model, system_prompt="Research with care.")

    def research(state):
        message = HumanMessage(f"Find out all about {state['question']}")
        result = agent.invoke({"messages": [message]}, {"callbacks": [], "configurable": {"a": 1}})
        return {"answer": result["messages"][-1].text}

    found = {"research/model:user": "Find out all about {question}"}
    return line(research), found | {"research/model": "Research with care."}


@shape
def context_field(model):
    @dataclass
    class Context:
        system: str = "It is {weather} today."

    def answer(state, runtime):
        system = (runtime.context or Context()).system.format(weather="wet")
        return asking(model, system=system)[1](state)

    return line(answer, context=Context), {"answer": "It is {weather} today."}


@shape
def marked_context_field(model):
    class Context(BaseModel):
        voice: str = Field("Speak {how}.", json_schema_extra={"langgraph_type": "prompt"})

    def answer(state, runtime):
        system = (runtime.context or Context()).voice.format(how="softly")
        return asking(model, system=system)[1](state)

    return line(answer, context=Context), {"voice": "Speak {how}."}


@shape
def prompt_read_in_a_node(model):
    prompt = Prompt("solver", "Solve {question}", ("question",), role="user")

    async def answer(state):
        return {"answer": (await model.ainvoke(prompt.messages(state))).text}

    return line(answer), {"solver": "Solve {question}"}


@shape
def middleware(model):
    agent = create_agent(model, middleware=[PromptMiddleware(Prompt("clerk", "Be a clerk."))])
    return agent, {"clerk": "Be a clerk."}


@shape
def streaming_nodes(model):
    def draft(state):
        chunks = model.stream([("system", "Draft it."), ("user", state["question"])])
        return {"note": "".join(chunk.text for chunk in chunks)}

    async def answer(state):
        chunks = model.astream([("system", "Polish it."), ("user", state["question"])])
        return {"answer": "".join([chunk.text async for chunk in chunks])}

    return line(draft, answer), {"draft": "Draft it.", "answer": "Polish it."}


@shape
def structured_output(model):
    def node(name, method):
        def run(state):
            messages = [("system", f"Judge by {method}."), ("user", state["question"])]
            judge = model.with_structured_output(Verdict, method=method)
            return {"answer": judge.invoke(messages).answer}

        return name, run

    graph = line(node("first", "json_schema"), node("second", "function_calling"))
    return graph, {"first": "Judge by json_schema.", "second": "Judge by function_calling."}


@shape
def subgraph(model):
    inner = line(asking(model, system="Inner words."))
    graph = line(asking(model, system="Outer words."), ("team", inner))
    return graph, {"answer": "Outer words.", "team/answer": "Inner words."}


@shape
def loop(model):
    class Looping(TypedDict):
        question: str
        answer: str
        tries: Annotated[int, operator.add]

    def revise(state):
        text = f"This is try {state['tries']} at {state['question']}"
        return {"answer": model.invoke(text).text, "tries": 1}

    builder = StateGraph(Looping).add_node(revise).add_edge(START, "revise")
    builder.add_conditional_edges("revise", lambda state: END if state["tries"] > 1 else "revise")
    return builder.compile(), {"revise": "This is try {tries} at {question}"}


@shape
def node_that_few_cases_reach(model):
    builder = StateGraph(State)
    builder.add_node(*asking(model, "common", "The usual."))
    builder.add_node(*asking(model, "rare", "The unusual."))
    builder.add_conditional_edges(
        START, lambda state: "rare" if "3#" in state["question"][-4:-1] else "common"
    )
    return builder.compile(), {"common": "The usual.", "rare": "The unusual."}


@shape
def sync_call_in_an_async_node(model):
    async def answer(state):
        return asking(model)[1](state)

    return line(answer), {"answer": "Answer briefly."}


@shape
def batch_in_an_async_node(model):
    async def answer(state):
        turns = [("system", "Vote on it."), ("user", state["question"])]
        return {"answer": model.batch([turns, turns])[0].text}

    return line(answer), {"answer": "Vote on it."}
