"""pydantic-ai, on native calls. A tool fails by raising ModelRetry, which the model then sees."""

from link import JOB, NO_THINKING, call, finish
from pydantic_ai import (
    Agent,
    ModelRetry,
    RunUsage,
    Tool,
    UnexpectedModelBehavior,
    UsageLimitExceeded,
    UsageLimits,
)
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


def offered(name, description, parameters):
    def run(**arguments):
        return call(name, arguments, ModelRetry)

    return Tool.from_schema(run, name, description, parameters, sequential=True)


agent = Agent(
    OpenAIChatModel("model", provider=OpenAIProvider(base_url=JOB["url"], api_key=JOB["key"])),
    instructions=JOB["instructions"] or None,
    tools=[offered(**tool) for tool in JOB["tools"]],
    model_settings=JOB["options"] | {"extra_body": NO_THINKING},
    retries=JOB["replies"],
)
spent, limits = RunUsage(), UsageLimits(request_limit=JOB["replies"])
try:
    answer = agent.run_sync(JOB["task"], usage=spent, usage_limits=limits).output
except (UnexpectedModelBehavior, UsageLimitExceeded) as error:
    answer = f"({type(error).__name__})"
finish(answer, spent.input_tokens, spent.output_tokens)
