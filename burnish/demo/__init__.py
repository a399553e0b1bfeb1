"""The demo's task: 200 support tickets in six intents, model-written and model-labelled."""

from pathlib import Path

TICKETS = Path(__file__).with_name("tickets.csv")
PROMPT = (
    "What is this support ticket about? Reply with one of: app not working, cancel subscription, "
    "cannot log in, delivery question, payment problem, return an item."
)
