"""Whether a text is English, for the default judge, which reads nothing else. py3langid tells the languages apart."""

_READ = 1000
"""Characters, from the start of the text."""
_MARGIN = 15
"""By how much another language's log likelihood must exceed that of English. A few words of English often look more
like some other language, but seldom by this much."""


def is_english(text: str) -> bool:
    """A text that is too short to tell counts as English, if it is in Latin letters."""
    import py3langid

    words = text[:_READ].split()
    without_names = " ".join(words[:1] + [word for word in words[1:] if not word.istitle()])
    letters = [character for character in without_names if character.isalpha()]
    if 2 * sum(map(str.isascii, letters)) < len(letters):
        return False
    scores = dict(py3langid.rank(without_names.lower() if text.isupper() else without_names))
    return max(scores.values()) - scores["en"] <= _MARGIN
