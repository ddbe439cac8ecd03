"""The settings of a search's winner or of one trial, to fit a model with."""

from lsam.config import Choices
from lsam.errors import InputError
from lsam.presets import PRESETS, method_name
from lsam.study.outline import get_outline, title
from lsam.study.records import Records


def find_settings(records: Records, search: int | None, trial: int | None) -> list[Choices]:
    """`search` counts from 0 in the study's order. Without it, the study must have one search of LSAM's."""
    store, methods = records.store, set(map(method_name, PRESETS))
    if not (outline := get_outline(records)):
        raise InputError(f"{store} holds no search; `settings` takes the --out of lsam tune or lsam grid.")
    ours = {at: found for at, found in enumerate(outline["searches"]) if found["labels"]["method"] in methods}
    if not ours:
        raise InputError(f"The study in {store} has no search of LSAM's.")
    if search is None and len(ours) > 1:
        raise InputError(
            f"{store} has {len(ours):,} searches of LSAM's; give `search` a number from lsam status."
        )
    if not (found := ours.get(min(ours) if search is None else search)):
        raise InputError(f"{store} has no search {search} of LSAM's; lsam status numbers them.")
    if trial is None:
        if not (winner := records.get(found["winner"])):
            raise InputError(
                f"The search {title(found['labels'])} has no winner yet; `trial` names one trial."
            )
        return winner["settings"]
    if not (record := records.get(f"{found['name']}/{trial}")):
        raise InputError(f"The search {title(found['labels'])} has no trial {trial}.")
    return [record["setting"]]
