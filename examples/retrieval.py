"""A chain that looks up a shop's handbook and answers from it.

python examples/retrieval.py "How long does standard delivery take?"
"""

import os
import re
import sys

from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_openai import ChatOpenAI

model = ChatOpenAI(
    model=os.environ.get("MODEL", "gpt-4.1-mini"), temperature=0, extra_body={"max_tokens": 60}
)

HANDBOOK = [
    "Standard delivery takes 5 days and costs $4.",
    "Express delivery takes 2 days and costs $12.",
    "Returns are accepted for 30 days, and go to the depot in Leeds.",
    "Refunds are paid within 7 days, to the original card.",
    "The warranty on tents lasts 3 years, and covers the seams.",
    "The warranty on stoves lasts 18 months, and covers the burner.",
    "Gift cards are valid for 24 months, and hold up to $500.",
    "The help line opens at 8 am and closes at 6 pm.",
    "Club membership costs $25 a year and gives 10% off.",
    "Boot repairs take 3 weeks and are done in Kendal.",
    "Kayak hire costs $40 a day, with a deposit of $150.",
    "The showroom is in Bristol, and is shut on Mondays.",
]


def stems(text: str) -> set[str]:
    return {word[:4] for word in re.findall(r"[a-z]{4,}", text.lower())}


def look_up(question: str) -> str:
    ranked = sorted(HANDBOOK, key=lambda line: -len(stems(line) & stems(question)))
    return "\n".join(ranked[:2])


prompt = ChatPromptTemplate(
    [
        ("system", "You help the customers of an outdoor shop."),
        ("user", "Use these notes to answer.\n{notes}\nQuestion: {question}"),
    ]
)
chain = {"notes": look_up, "question": RunnablePassthrough()} | prompt | model | StrOutputParser()

if __name__ == "__main__":
    print(chain.invoke(sys.argv[1]))
