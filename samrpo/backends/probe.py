"""The text on which kernels and samplers are checked before a run trusts them."""

from transformers import PreTrainedTokenizerBase

PROBE_TOKENS = 300
"""More than a few of any attention kernel's blocks, and of vLLM's."""
BFLOAT16_TOLERANCE = 0.1
"""The largest difference in log-probabilities, at temperature 1, that is put down to rounding."""

# Real text, because on arbitrary tokens a trained model magnifies rounding errors twentyfold. It repeats its names, so
# that a model which cannot see far back predicts differently.
TEXT = (
    "The river Orlen rises in the hills above Kestwick, and flows south to the sea through three towns. The first is "
    "Kestwick itself, where a mill has stood beside the water for four hundred years. The second is Dunmarrow, which "
    "holds a market for sheep and cheese on every Tuesday. The third is Port Avery, where the boats tie up at night. "
    "One spring, a teacher named Ines Halloran asked her class to measure the river. They took a rope, a watch and a "
    "bag of oranges, and walked down to the old stone bridge. One child dropped an orange from the bridge, and another "
    "counted the seconds until it had floated to the end of the rope. The rope was thirty metres long, and the first "
    "orange took twenty seconds. They tried again with a second orange, which took nineteen, and with a third, which "
    "was caught in the reeds and never arrived. Back in the classroom, they worked out that the water moved about one "
    "and a half metres in a second. Then the teacher asked how long an orange would need to reach the sea, which is "
    "fifty-four kilometres away. Most of the class said ten hours, but one girl said that it would take longer, "
    "because the river is wider and slower near its mouth. To settle the matter, they wrote to the schools in the "
    "other two towns, and asked them to repeat the experiment. The first reply came from the town with the market, "
    "which is Dunmarrow, and the second came from Port Avery, where the boats tie up. Both letters were addressed to "
    "the teacher who had begun it all, and who had lent her own watch on the day that they measured the river. She "
    "pinned them to the wall, beside a map that showed the hills, the mill, the bridge and the names of the three "
    "towns."
)


def probe_ids(tokenizer: PreTrainedTokenizerBase, count: int) -> list[int]:
    """Return the text's first `count` tokens."""
    return list(tokenizer.encode(TEXT, verbose=False)[:count])


def tolerance_at(temperature: float, tolerance: float) -> float:
    """Widen a tolerance for a temperature under 1, which magnifies every difference in the logits."""
    return tolerance / min(1.0, temperature)
