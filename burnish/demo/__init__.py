"""The demo's task: 200 support tickets in six intents, model-written and model-labelled."""

from pathlib import Path

TICKETS = Path(__file__).with_name("tickets.csv")
PROMPT = (
    "Route the support ticket. Reply with one of: billing, bug, cancel, login, return, shipping."
)
