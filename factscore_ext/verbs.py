"""English verbs by their spelling, as far as taking a sentence apart needs them. There is no tagger behind this.

A word counts as a finite verb if it is an auxiliary, ends in -ed, or is in a list of the irregular and present forms
that descriptions of people and things use most. A verb that is missed leaves its sentence in fewer parts.
"""

import re

_PAST = dict(
    pair.split(":")
    for pair in re.findall(
        r"\S+",
        """becoming:became beginning:began being:was beating:beat bringing:brought building:built buying:bought
        choosing:chose coming:came drawing:drew driving:drove falling:fell fighting:fought finding:found fleeing:fled
        flying:flew getting:got giving:gave going:went growing:grew having:had holding:held keeping:kept leading:led
        leaving:left losing:lost making:made meeting:met paying:paid quitting:quit rising:rose running:ran saying:said
        seeing:saw selling:sold sending:sent setting:set singing:sang sitting:sat speaking:spoke spending:spent
        standing:stood taking:took teaching:taught telling:told undergoing:underwent winning:won writing:wrote
        overseeing:oversaw bearing:bore dying:died""",
    )
)
_AUXILIARIES = "is|are|was|were|has|have|had|can|could|will|would|does|did"
_PRESENT = """plays|works|lives|serves|holds|remains|teaches|writes|includes?|continues|resides|runs|hosts|sits
    |appears|competes|represents|leads|performs|specialises|specializes|focuses|lies|contains|covers|flows|stands|stars
    |speaks|owns
    |produces|uses|makes|consists|features|follows|tells|forms|causes|borders|enjoys|manages|coaches|explores|supports"""
_ADJECTIVES = """renowned|acclaimed|accomplished|dedicated|talented|respected|celebrated|distinguished|skilled|animated
    |mixed|limited|applied|armed|related|beloved|sacred|hundred|advanced|gifted|noted|famed|esteemed|need|speed|indeed
    |seed|breed|bed|red|united|ordained|licensed|certified|experienced|decorated|varied|detailed|scripted|naked"""

ADVERBS = (
    r"(?:(?:also|then|later|soon|still|now|often|never|thus|first|once|twice|best|co-|(?!family)[a-z]{3,}ly)\ ){0,2}"
)
VERB = rf"""(?x:(?:co-|re-)?(?:{_AUXILIARIES}|{"|".join(_PAST.values())}|(?!(?:{_ADJECTIVES})\b)[a-z]{{2,}}ed
    |(?:{_PRESENT})(?!\ (?:of|and|such|including|include|are|were|have|has|is|was)\b|,|$))(?![\w-]))"""
"""A pattern for one finite verb."""
PASSIVE = r"""(?x:(?:born|raised|educated|buried|based|known|located|situated|elected|re-elected|appointed|awarded
    |knighted|inducted|nominated|promoted|sentenced|ordained|regarded|considered|[a-z]+ed(?=\ by\b))\b)"""
"""A pattern for a participle that needs "was" or "is" before it."""


def has_verb(text: str) -> bool:
    return bool(re.search(rf"(?<= ){VERB}", text))


def past_of(gerund: str) -> str:
    """`leaving` becomes `left`, and `studying` becomes `studied`."""
    return _PAST.get(gerund) or re.sub(r"(?<=[^aeiou])y$", "i", gerund.removesuffix("ing")) + "ed"
