"""An app that computes in pure Python before each model call."""

from langchain_core.runnables import RunnableLambda
from langchain_openai import ChatOpenAI

model = ChatOpenAI(model="target")


def answer(text: str) -> str:
    sum(number * number % 7 for number in range(1_500_000))
    return model.invoke([("system", "Route the ticket."), ("user", text)]).text


chain = RunnableLambda(answer)
