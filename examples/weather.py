"""The agent asks for the missing city. The thread is saved as JSON, and resumed with the reply."""

from pathlib import Path

from thinkact import Agent, Thread

FORECASTS = {"北京": "晴，22°C", "上海": "小雨，18°C", "广州": "多云，27°C"}  # made up


def get_weather(city: str) -> str:
    """查询一个城市明天的天气。"""
    return FORECASTS.get(city.removesuffix("市"), f"没有 {city} 的天气预报")


agent = Agent(tools=[get_weather], instructions="用户没有说明城市时，先问是哪个城市，不要猜。")
result = agent.run("明天天气怎么样？")

if result.status == "waiting":
    print(result.pending[0].question)
    saved = Path("weather-thread.json")
    saved.write_text(result.thread.to_json(), encoding="utf-8")

    # This part could run days later, in another process.
    print("> 上海")
    result = agent.run("上海", thread=Thread.from_json(saved.read_bytes()))

print(result.answer)
