"""Three months of TSLA prices, with the news that explains them.

ALL PRICES AND HEADLINES HERE ARE MADE UP. Put real sources behind the two tools to use it.
"""

from thinkact import Agent, ToolError

CLOSES = {"2026-08": 250.0, "2026-09": 281.5, "2026-10": 236.0, "2026-11": 268.0}
NEWS = {
    "2026-09": "Deliveries beat forecasts by 12%.",
    "2026-10": "A recall of 80,000 cars is announced.",
    "2026-11": "A new battery plant opens ahead of schedule.",
}


def check(symbol: str) -> None:
    if symbol.upper() != "TSLA":
        raise ToolError("The sample data has only TSLA.")


def get_prices(symbol: str) -> list[dict]:
    """A stock's closing price and change for each of the last three months."""
    check(symbol)
    months, closes = list(CLOSES), list(CLOSES.values())
    return [
        {"month": months[n], "close": closes[n], "change": f"{closes[n] / closes[n - 1] - 1:+.1%}"}
        for n in (1, 2, 3)
    ]


def get_news(symbol: str) -> dict[str, str]:
    """A stock's main headline for each of the last three months."""
    check(symbol)
    return NEWS


agent = Agent(
    tools=[get_prices, get_news],
    instructions="You are a stock analyst. Get the prices and the news, then match them by month.",
    ask_user=False,
)
print("(Sample data: these prices and headlines are made up.)")
print(agent.run("How did TSLA move in the last three months, and which news explains it?").answer)
