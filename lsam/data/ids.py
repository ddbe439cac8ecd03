"""Which columns are identifiers, and which of those make groups of rows."""

import re

import numpy as np

MIN_IDS = 10  # A column with fewer distinct values is a category.
PERSON = "patient|subject|participant|respondent|person|pat|pt|subj"
PERSON_NAME = re.compile(rf"(?:{PERSON})[\W_]?(?:id|no|nbr|num|number|code)|patient|participant|mrn", re.I)
ID_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|pid|uid|uuid|guid|mrn|seqn|identifier)$|^id[\W_]"
    rf"|^(?:{PERSON}|customer|user|record|row|case|sample)[\W_]?(?:id|no|nbr|number)$)|[a-z]I[dD]$"
)
# Such a column may be meant as a feature, so it stays one. But the rows that share its value are a group.
SUBJECT_NAME = re.compile(
    rf"r?id|u?(?:{PERSON}|user|customer|client)(?:[^\W_]*id|[\W_](?:\w+[\W_])?(?:uu|gu|u)?id|[\W_]?no)?", re.I
)
COUNTER_NAME = re.compile(r"index|idx|order|row|rownames|no\.?|nr\.?|#|unnamed:? \d+", re.I)


def is_named_id(name: str, n_distinct: int, n_present: int) -> bool:
    """Whether a column names people, or is another id with few rows a value, unlike `site_id`."""
    if PERSON_NAME.fullmatch(name):
        return n_distinct >= MIN_IDS
    return bool(ID_NAME.search(name)) and n_distinct >= max(MIN_IDS, n_present / 10)


def names_subjects(name: str) -> bool:
    """Whether a column's name says that it tells whom a row is about."""
    return bool(PERSON_NAME.fullmatch(name) or SUBJECT_NAME.fullmatch(name))


def may_be_id(name: str) -> bool:
    return bool(ID_NAME.search(name)) or names_subjects(name)


def groups_rows(name: str, n_distinct: int, n_present: int) -> bool:
    """Whether the rows that share a value in this column belong together."""
    is_subject = SUBJECT_NAME.fullmatch(name) and n_distinct >= 2 * MIN_IDS
    return bool(is_subject) or is_named_id(name, n_distinct, n_present)


def is_numeric_id(name: str, present: np.ndarray) -> bool:
    """Whether numbers are identifiers. They may be prices or years, so the name must suggest it too."""
    if (
        not (ID_NAME.search(name) or PERSON_NAME.fullmatch(name) or COUNTER_NAME.fullmatch(name))
        or (present % 1).any()
    ):
        return False
    n_distinct = len(np.unique(present))
    counts_rows = n_distinct == len(present) >= MIN_IDS and np.ptp(present) < 3 * len(present)
    return bool(counts_rows) or is_named_id(name, n_distinct, len(present))
