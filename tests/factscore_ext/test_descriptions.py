import pytest

from factscore_ext.phrases import unpack


@pytest.mark.parametrize(
    ("phrase", "parts"),
    [
        ("a German painter and engraver", ["German", "a painter", "an engraver"]),
        ("an American film director, poet, and actress", ["American", "a film director", "a poet", "an actress"]),
        ("a South Korean actress", ["South Korean", "an actress"]),
        ("a singer and songwriter", ["a singer", "a songwriter"]),
        ("a French film and television director", ["French", "a film and television director"]),
        ("a Swiss teacher of singers and dancers", None),
        ("a Mexican politician from Puebla", ["Mexican", "a politician from Puebla"]),
        ("a friend of a painter and sculptor", None),
        ("an Australian rules footballer", None),
        ("a Canadian and American singer", None),
        ("a Broadway actor", None),
        ("not a German painter", None),
    ],
)
def test_only_a_plain_description_is_taken_apart(phrase, parts):
    assert unpack(f"Jo de Vries was {phrase}.") == [f"Jo de Vries was {part}." for part in parts or [phrase]]
