"""An agent with three tools, whose descriptions leave it guessing.

python examples/agent.py "Has order 1042 left yet?"
"""

import os
import sys

from langchain.agents import create_agent
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

model = ChatOpenAI(model=os.environ.get("MODEL", "gpt-4.1-mini"), temperature=0)


@tool
def lookup(number: int) -> str:
    """Look up a number."""
    return f"Order {number} left the warehouse yesterday, and arrives on Friday."


@tool
def check(number: int) -> str:
    """Check a number."""
    return f"There are 14 of item {number} in stock."


@tool
def fetch(number: int) -> str:
    """Fetch a number."""
    return f"Invoice {number} is for $86, and is due on the 28th."


agent = create_agent(model, [lookup, check, fetch], system_prompt="You help a shop's customers.")

if __name__ == "__main__":
    print(agent.invoke({"messages": [("user", sys.argv[1])]})["messages"][-1].text)
