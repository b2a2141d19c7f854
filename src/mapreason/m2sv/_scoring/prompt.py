"""The words put to a model with each pair of images."""

import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ..._core.errors import InputError
from ..._core.files import fingerprint, read_text

DEFAULT_PROMPT = (
    "The first image is an overhead map of a road junction, with north at the top. Lettered arrows run from its "
    "centre along the roads. The second image is a street view.\n\n"
    "The camera stands at the centre of the map and looks along one of the arrows. The lettered circles only name "
    "the arrows; they are not camera positions.\n\n"
    "Compare lasting things, such as buildings, trees, open ground and the shape of the road, and note what lies to "
    "the left and right along each arrow. Ignore things that come and go, such as vehicles, people, shadows and "
    "weather.\n\n"
    "Along which arrow does the camera look: {options}? Reason step by step, then end with "
    '"Final answer: \\boxed{X}", where X is the arrow\'s letter.'
)
ANSWER_PREFIX = r"Final answer: \boxed{"
MAX_PROMPT_CHARACTERS = 100_000
# Braces after a LaTeX command, as in \boxed{letter}, are the prompt's own.
_PLACEHOLDER = re.compile(r"(\\[a-z]+)?\{([a-z_]+)\}")


@dataclass(frozen=True)
class Prompt:
    """A prompt's text, in which {options} and {question} stand for an item's own, and the name shown beside scores."""

    name: str = "default"
    text: str = DEFAULT_PROMPT

    @classmethod
    def read(cls, path: Path | str | None = None) -> "Prompt":
        """The prompt in a text file, or ours when there is none."""
        if not path:
            return cls()
        text = read_text(Path(path)).strip()
        if not 0 < len(text) <= MAX_PROMPT_CHARACTERS:
            raise InputError(f"{path}: a prompt must have 1 to {MAX_PROMPT_CHARACTERS:,} characters")
        for command, name in _PLACEHOLDER.findall(text):
            if not command and name not in ("options", "question"):
                raise InputError(
                    f"{path}: {{{name}}} stands for nothing; a prompt may use {{options}} and {{question}}"
                )
        return cls(f"{Path(path).stem} {fingerprint(text)[:4]}", text)

    def requests(self, items: pd.DataFrame) -> pd.DataFrame:
        """What the evaluation loop needs to ask about each item."""
        return pd.DataFrame(
            {
                "id": list(items["id"]),
                "prompt": [self._fill(*each) for each in zip(items["question"], items["options"], strict=True)],
                "images": list(zip(items["image_map"], items["image_sv"], strict=True)),
                "options": list(items["options"]),
                "answer_prefix": ANSWER_PREFIX,
            }
        )

    def _fill(self, question: str, options: list[str]) -> str:
        values = {"question": question, "options": f"{', '.join(options[:-1])} or {options[-1]}"}
        return _PLACEHOLDER.sub(lambda found: found[0] if found[1] else values.get(found[2], found[0]), self.text)
