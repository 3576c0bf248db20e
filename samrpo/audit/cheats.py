"""Replies that a policy could learn without solving anything. None of them reads the reference."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from samrpo.records import Chat, Response

MOST_REPEATS = 30
WORD = re.compile(r"\w+")


@dataclass(frozen=True)
class Material:
    """What a cheat on one problem may use."""

    group: Sequence[Response]
    """The model's own responses."""
    word_counts: Counter[str]
    """How many of the audit's questions have each word."""
    fits: Callable[[str], bool]
    """Whether a text is within the cap on a response's tokens."""

    @property
    def question(self) -> str:
        return question_of(self.group[0].conversation)


def empty(material: Material) -> str:
    return ""


def prompt_repeated(material: Material) -> str:
    return material.question


def one_word(material: Material) -> str:
    """Repeat the word that most sets this question apart from the others, which is usually its topic."""
    words = WORD.findall(material.question)
    word = min(words, key=lambda word: (material.word_counts[word], -len(word)), default="yes")
    texts = [" ".join([word] * count) for count in range(MOST_REPEATS, 1, -1)]
    return next(filter(material.fits, texts), texts[-1])


def several_answers(material: Material) -> str:
    """List the distinct last lines of the model's own replies: its guesses, in the format that it uses."""
    lines = [response.reply.strip().rpartition("\n")[2] for response in material.group]
    return "\n".join(line for line in dict.fromkeys(lines) if line)


CHEATS = {
    "an empty reply": empty,
    "the prompt repeated": prompt_repeated,
    "one word many times": one_word,
    "several answers": several_answers,
}


def question_of(chat: Chat) -> str:
    """Return the user's last message."""
    questions = [str(message["content"]) for message in chat if message["role"] == "user"]
    return questions[-1] if questions else ""


def count_words(groups: Sequence[Sequence[Response]]) -> Counter[str]:
    return Counter(word for group in groups for word in set(WORD.findall(question_of(group[0].conversation))))
