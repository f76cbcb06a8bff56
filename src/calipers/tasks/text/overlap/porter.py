"""Porter's stemmer (1980), with the extensions of NLTK's default mode, which rouge-score uses."""

import re

_IRREGULAR_STEMS = {
    **{word: word for word in ("news", "howe", "proceed", "exceed", "succeed", "inning", "outing", "canning")},
    **{f"{word}s": word for word in ("inning", "outing", "canning")},
    "skies": "sky",
    "dying": "die",
    "lying": "lie",
    "tying": "tie",
}
_LETTER_CLASSES = {
    code_point: chr(code_point) if chr(code_point) == "y" else "v" if chr(code_point) in "aeiou" else "c"
    for code_point in range(128)
}


def _parse_suffix_rules(rules: str) -> tuple[re.Pattern[str], dict[str, str]]:
    """Parse "old>new" `rules` into a pattern that matches a word's longest suffix, and the replacement of each."""
    replacements = {old: new for old, _, new in (rule.partition(">") for rule in rules.split())}
    return re.compile(f"(?:{'|'.join(replacements)})$"), replacements


# Steps 2 to 4, each with the measure that a stem must exceed.
_SUFFIX_STEPS = (
    (
        *_parse_suffix_rules(
            "ational>ate tional>tion enci>ence anci>ance izer>ize bli>ble entli>ent eli>e ousli>ous fulli>ful "
            "ization>ize ation>ate ator>ate alism>al iveness>ive fulness>ful ousness>ous aliti>al iviti>ive biliti>ble"
        ),
        0,
    ),
    (*_parse_suffix_rules("icate>ic ative alize>al iciti>ic ical>ic ful ness"), 0),
    (*_parse_suffix_rules("al ance ence er ic able ible ant ement ment ent ion ou ism ate iti ous ive ize"), 1),
)


def _classify_letters(word: str) -> str:
    """Return a "c" for each consonant of `word` and a "v" for each vowel. A "y" after a consonant is a vowel."""
    pattern = word.translate(_LETTER_CLASSES)
    if "y" not in pattern:
        return pattern
    classes = ["v"]
    for letter_class in pattern:
        classes.append(letter_class if letter_class != "y" else "v" if classes[-1] == "c" else "c")
    return "".join(classes[1:])


def _compute_measure(word: str) -> int:
    """Return Porter's measure m: the count of vowel-consonant sequences in `word`."""
    return _classify_letters(word).count("vc")


def _is_short_syllable(word: str) -> bool:
    pattern = _classify_letters(word)
    return pattern == "vc" or (pattern.count("vc") == 1 and pattern.endswith("cvc") and word[-1] not in "wxy")


def _remove_plural_suffix(word: str) -> str:
    if word.endswith(("sses", "ies")) and not (len(word) == 4 and word.endswith("ies")):
        return word[:-2]
    return word if word.endswith("ss") else word.removesuffix("s")


def _remove_tense_suffix(word: str) -> str:
    if word.endswith("ied"):
        return word[:-1] if len(word) == 4 else word[:-2]
    if word.endswith("eed"):
        return word[:-1] if _compute_measure(word[:-3]) else word
    stem = word[:-2] if word.endswith("ed") else word.removesuffix("ing")
    if stem == word or "v" not in (pattern := _classify_letters(stem)):
        return word
    if stem[-2:] == stem[-1] * 2 and pattern[-1] == "c":
        return stem if stem[-1] in "lsz" else stem[:-1]
    return stem + "e" if stem.endswith(("at", "bl", "iz")) or _is_short_syllable(stem) else stem


def stem_word(word: str) -> str:
    """Return the stem of a lower-case `word`. A word that has under four letters or is not ASCII is unchanged."""
    if len(word) < 4 or not word.isascii():
        return word
    if word in _IRREGULAR_STEMS:
        return _IRREGULAR_STEMS[word]
    word = _remove_tense_suffix(_remove_plural_suffix(word))
    if word.endswith("y") and len(word) > 2 and _classify_letters(word)[-2] == "c":
        word = word[:-1] + "i"
    if word.endswith("alli") and _compute_measure(word[:-4]):
        word = word[:-2]
    elif word.endswith("logi") and _compute_measure(word[:-3]):
        word = word[:-1]
    for suffix_pattern, replacements, measure_threshold in _SUFFIX_STEPS:
        if suffix := suffix_pattern.search(word, len(word) - len("ational")):
            stem = word[: suffix.start()]
            if _compute_measure(stem) > measure_threshold and (suffix[0] != "ion" or stem[-1] in "st"):
                word = stem + replacements[suffix[0]]
    if word.endswith("e") and _compute_measure(word[:-1]) and not _is_short_syllable(word[:-1]):
        word = word[:-1]
    return word[:-1] if word.endswith("ll") and _compute_measure(word[:-1]) > 1 else word
