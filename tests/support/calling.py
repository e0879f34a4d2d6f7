"""Call a toolset's tools as a model would."""

from thinkact import Agent, Call
from thinkact.events import CallFinished
from thinkact.testing import ScriptedModel


def agent_calling(toolset, *replies, **options):
    return Agent(ScriptedModel([*replies, "Done."]), tools=[toolset], **options)


def finished(result):
    return [event for event in result.thread.events if isinstance(event, CallFinished)]


def call(toolset, tool, /, **arguments):
    """The event that ends one call."""
    (event,) = finished(agent_calling(toolset, Call(tool, arguments)).run("Go."))
    return event
