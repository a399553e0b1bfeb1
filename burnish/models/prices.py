"""What a call costs."""

from collections.abc import Callable, Mapping
from typing import Any

from burnish.models.describing import is_local
from burnish.models.naming import self_served

Tariff = Callable[[int, int], float]
"""Dollars for so many input and output tokens."""


def tariff_for(
    description: Mapping[str, Any], prices: Mapping[str, tuple[float, float]]
) -> Tariff | None:
    """The user's price for this model, else the published one, else None."""
    provider, _, name = description["name"].partition(":")
    given = prices.get(description["name"]) or prices.get(name)
    if given is None and is_local(description):
        given = (0.0, 0.0)
    if given is None and not self_served(provider, description.get("base_url")):
        return _published(provider, name) or _flat(prices.get("*"))
    # A proxy may serve a hosted model under its usual name, but the user knows its price best.
    return _flat(given or prices.get("*")) or _published(provider, name)


def _flat(price: tuple[float, float] | None) -> Tariff | None:
    if price is None:
        return None
    return lambda sent, received: (sent * price[0] + received * price[1]) / 1e6


def _published(provider: str, name: str) -> Tariff | None:
    from genai_prices import Usage, calc_price

    def tariff(sent: int, received: int) -> float:
        usage = Usage(input_tokens=sent, output_tokens=received)
        return float(calc_price(usage, name, provider_id=provider).total_price)

    try:
        tariff(1, 1)
    except LookupError:
        return None
    return tariff
