"""The episode loop, for training and evaluation on every sampler."""

from samrpo.backends.chat import ChatFormat, Prompt
from samrpo.backends.sampler import Request, Sampler
from samrpo.records import Episode, Response


async def run_episode(prompt: Prompt, request: Request, sampler: Sampler, chat: ChatFormat) -> Episode:
    """Play one episode, from the request for its first turn."""
    rollout = await sampler(request)
    turn = chat.read_turn(rollout.response_ids, request.think_opened)
    response = Response(
        prompt.problem, turn.text, rollout.response_ids, turn.truncated, request.think_opened, prompt.messages
    )
    return Episode(response, rollout)
