"""The reward of the runs in released/. Its source is part of their ids, so never edit this file."""


def lower_case(completion_ids, **_):
    return [sum(66 <= token < 92 for token in ids) / len(ids) for ids in completion_ids]
