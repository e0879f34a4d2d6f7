"""smolagents' main mode, CodeAgent, with its own prompt. A tool fails by raising."""

from link import JOB, NO_THINKING, call, finish
from smolagents import ChatMessage, CodeAgent, LogLevel, OpenAIModel, Tool


class Offered(Tool):
    output_type = "string"
    skip_forward_signature_validation = True

    def __init__(self, name, description, parameters):
        self.name, self.description = name, description
        self.inputs = {
            key: {"type": schema.get("type", "any"), "description": schema.get("description", "")}
            | ({} if key in parameters.get("required", ()) else {"nullable": True})
            for key, schema in parameters["properties"].items()
        }
        super().__init__()

    def forward(self, *values, **named):
        return call(self.name, dict(zip(self.inputs, values, strict=False)) | named, RuntimeError)


class Limited(CodeAgent):
    def provide_final_answer(self, task):
        """Running out of replies fails a task, as it does for the others."""
        return ChatMessage("assistant", "(out of replies)")


options = JOB["options"]
client = {"timeout": options.pop("timeout")}
model = OpenAIModel(
    "model", JOB["url"], JOB["key"], client_kwargs=client, extra_body=NO_THINKING, **options
)
agent = Limited(
    [Offered(**tool) for tool in JOB["tools"]],
    model,
    instructions=JOB["instructions"] or None,
    max_steps=JOB["replies"],
    verbosity_level=LogLevel.OFF,
)
answer = agent.run(JOB["task"])
spent = agent.monitor.get_total_token_counts()
finish(answer, spent.input_tokens, spent.output_tokens)
