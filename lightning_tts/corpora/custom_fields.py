"""The custom fields of a lhotse cut and its supervision, as a task sees them."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from lightning_tts.errors import UserError, first_line


@dataclass(frozen=True, eq=False)
class CustomFields(Mapping[str, Any]):
    """An array stays on the disk until its field is read, and is then a NumPy array.

    Attributes:
        plain: Numbers, texts, lists and the like.
        arrays: lhotse's manifest of each array or recording, with the utterance's start and
            duration in it, in seconds.
    """

    plain: dict[str, Any]
    arrays: dict[str, tuple[dict[str, Any], float, float]]

    def __getitem__(self, name: str) -> Any:
        if name not in self.arrays:
            return self.plain[name]
        import lhotse  # The supervisor reads a stored corpus, and has no need of torch.

        manifest, start, duration = copy.deepcopy(self.arrays[name])  # lhotse modifies its input
        custom = {name: lhotse.serialization.deserialize_item(manifest)}
        try:
            return lhotse.MonoCut("", start, duration, 0, custom=custom).load_custom(name)
        except Exception as error:  # lhotse's errors share no base class
            raise UserError(
                f"the custom field {name!r} cannot be read ({first_line(error)}). Restore its file."
            ) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self.plain | self.arrays)

    def __len__(self) -> int:
        return len(self.plain | self.arrays)

    def __hash__(self) -> int:
        return len(self)


NO_FIELDS = CustomFields({}, {})
