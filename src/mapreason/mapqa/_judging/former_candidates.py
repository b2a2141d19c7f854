"""The text under which earlier releases stored a judge's verdict on a reply, and people's ratings of it."""

import re


def former_candidate(reply: str) -> str:
    """Part of a stored key, so it can never change. Nothing new is judged or rated under it."""
    said = re.split(r"(?i)<think(?:ing)?>", re.split(r"(?i)</think(?:ing)?>", reply)[-1])[0]
    said = re.split(r"(?im)(?:final answer(?: is)?[*_ ]*:|final answer is|^[*_# ]*answer[*_ ]*:)", said)[-1]
    if boxed := re.findall(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}", said):
        said = re.sub(r"\\text\{([^{}]*)\}", r"\1", boxed[-1])
    return said.strip("*_` \t\r\n")[-4000:]
