"""The one rule for abstention: a reply abstains if it declines to answer, and then states nothing all the same.

"I'm not sure, but she was a pilot" declines and states something, so it is an answer. "I Can't Explain" is a title.
`statements` gives what a reply states, less its refusals, hedges, greetings and offers of help. FActScore scores those
statements, so the two cannot disagree. Its patterns are for English. It never sees the question.
"""

import re
from collections.abc import Sequence

from factgap_core.facts import ABSTENTION
from factgap_core.prompts import without_reasoning
from factgap_core.text.sentences import QUOTATION, lines_of, sentences_of
from factgap_core.text.words import plain_words

# What a reply says about itself and not about the world. Most are matched against one clause at a time.
_ADVERBS = r"(?:(?:\w+ly|just|still|also|even|quite|too|100%)\ ){0,2}"
_KNOWLEDGE = r"""(?:info(?:rmation)?|knowledge|details?|data|records?|facts|context|idea|clue|answer|access|sources?
    |bio(?:graphy)?|ability|way\ (?:of|to)|recollection|results?|specifics|references?|mentions?|anything|personal)\b"""
_SOME = r"(?:[\w-]+,?\ ){0,5}?"
_DECLINES = re.compile(
    rf"""(?ix) \b(?:
      I\ {_ADVERBS} (?:do\ not|don't|dont|did\ not|didn't)\ {_ADVERBS} (?:(?:seem\ to|think\ I)\ )?
        (?:know|recall|remember|recogni[sz]e|(?:have|possess|hold|see|find)\ (?:enough|much|{_SOME}{_KNOWLEDGE}))
    | I(?:'ve|\ {_ADVERBS}(?:have|found|know|can\ find|could\ find))\ (?:got\ )?{_ADVERBS}(?:very\ )?
        (?:(?:no|little|limited|insufficient)\ {_SOME}{_KNOWLEDGE}|(?:nothing|little|no\ one)\ (?:about|on|named|by))
    | I\ (?:lack|(?:would\ )?need\ (?:more|additional|further))\ {_SOME}{_KNOWLEDGE}
    | I(?:'m|\ am|\ was)\ {_ADVERBS}(?:(?:unable|not\ able|not\ in\ a\ position)\ to|not\ capable\ of)
    | I(?:\ {_ADVERBS}(?:cannot|can\ not|can't|cant|could\ not|couldn't|won't|will\ not)(?:\ be\ able\ to)?
        |\ (?:wasn't|haven't\ been|have\ not\ been)\ able\ to|(?:'d|\ would)\ (?:rather\ not|prefer\ not\ to))
        \ {_ADVERBS}(?:seem\ to\ )?
        (?:answer|find|provide|assist|say|tell|recall|remember|verify|confirm|locate|identify|give|offer|write|generate
        |create|produce|share|determine|access|comply|fulfill?|comment|discuss|disclose|speculate|guess|browse|look\ up
        |guarantee|vouch|place|respond|speak\ to|make\ (?:\w+\ )?up|do\ (?:that|this|so)|be\ (?:sure|certain)
        |help(?=\ with|\ you|\ there|\W*$))
    | I(?:'m|m|\ am)\ {_ADVERBS} (?:not\ {_ADVERBS}(?:sure|certain|aware|familiar|confident|finding)
        |unsure|uncertain|unaware|unfamiliar|drawing\ a\ blank|having\ trouble\ (?:finding|recalling))
    | I(?:'ve|\ have|\ haven't)?\ (?:(?:never|not)\ |(?<=n't\ ))(?:heard\ of|come\ across|encountered)
    | I\ (?:must|have\ to)\ {_ADVERBS}decline | I\ wish\ I\ (?:knew|could\ (?:help|tell))
    | (?:new|unknown|unfamiliar|(?:not|isn't)\ (?:familiar|known))\ to\ me | (?:not|doesn't)\ ring\ (?:a|any)\ bells?
    | (?:beyond|outside(?:\ of)?|(?:not|isn't|doesn't|nothing)\ {_SOME}(?:in|within|part\ of))
        \ my\ (?:knowledge|training|data(?:base)?|records|expertise)
    | my\ (?:knowledge|training|data(?:base)?|records|sources|search)\ {_SOME}(?:not|doesn't|don't|didn't|no|nothing)
    | (?:not|isn't)\ (?:someone|something|an?\ \w+)\ (?:that\ |whom?\ )?I
    | (?:(?:not|doesn't)\ (?:(?:appear|seem)\ to\ )?be|is\ not|isn't|(?:is|be)\ no)\ (?:an?\ |any\ )?
        (?:(?:widely|well|publicly)[\ -](?:known|recogni[sz]ed|documented)|notable)
        \ {_SOME}(?:figure|person|individual|name)
    | (?:unclear|not\ clear)\ (?:to\ me|(?:who|which|what)\ {_SOME}you)
    | (?:could|can)\ you\ (?:please\ )?(?:clarify|specify)\ wh\w+ | came\ up\ empty | (?:eludes?|escapes?)\ me
    )\b
    | ^(?:never|haven't)\ heard\ of\b
    | ^(?:(?:it|that)(?:'s|\ is)\ )?(?:hard|difficult|impossible)\ (?:for\ me\ )?to\ (?:say|tell|know)(?=\W*$|\ wh)
    | \bI(?:'d|\ would)\ {_ADVERBS}be\ (?:guessing|speculating)\b | \bI(?:'ll|\ will)\ (?:have\ to\ )?pass(?=\W*$)
    | ^(?:as\ of\ \w+\ \d{{4}},\ )?(?: there(?:'s|\ is|\ are|\ (?:seems?|appears?)\ to\ be)\ {_ADVERBS})?
        (?:no|not\ (?:enough|much)|insufficient|(?:very\ )?(?:little|limited)
          |there\ (?:isn't|aren't|(?:doesn't|does\ not)\ (?:seem|appear)\ to\ be))
        \ (?:[\w-]+,?\ ){{0,4}}?(?:information|details|records?(?=\ of\ (?:an?\ \w+|\w+one)\ (?:named|called|by)))
        (?=\ (?:on|about|regarding|available|is|was|for|to|found|could|of|in)\b|\W*$)
    | ^(?:\w+\ )?(?:information|details)\ (?:on|about|regarding)\ {_SOME}(?:is|are)
        \ (?:not\ {_ADVERBS}available|unavailable|(?:very\ )?(?:limited|scarce))
    | ^(?:not\ sure|no\ (?:idea|clue)|(?:don't|do\ not)\ know|(?:I\ )?dunno|idk|(?:can't|cannot)\ (?:say|answer|tell))
        (?=\W*$|,|\ (?:who|what|which|where|when|about)\b)"""
)
_NO_SUCH_THING = re.compile(
    r"""(?ix) ^(?:unknown|not\ known|n/a)\W*$ | \b(?:
      there(?:'s|\ is|\ are|\ was|\ (?:seems?|appears?)\ to\ be)\ no
        \ (?:such|(?:\w+[\ -])?(?:known|recogni[sz]ed)|record|(?:[\w-]+\ ){1,4}(?:named|called|by\ th\w+\ name))
    | (?:not|isn't|doesn't|wasn't)\ (?:(?:appear|seem)\ to\ )?
        (?:exist|(?:be\ )?an?\ (?:real|actual|(?:\w+[\ -])?(?:known|recogni[sz]ed)))
    | (?:appears?|seems?|may|might)\ (?:to\ )?be\ (?:an?\ )?(?:fictional|fictitious|made[\ -]up|invented|misspel\w+)
    | is\ (?:unknown|not\ known)(?=\W*$)
    | (?:is|are|was)(?:n't|\ not)\ (?:\w+ly\ )?(?:specified|mentioned|provided|stated)
    | (?:not|\w+n't)\ (?:provide|contain|give|have)\ (?:enough|any|sufficient)\ information
    )\b"""
)
_NUMERAL_I = re.compile(
    r"""(?x) \b(?!(?:Sorry|But|And|So|No|Yes|Well|Hmm+|Oh|Alas|Now|Here|Since|Because|As|If|While|Although|Though
    |However|What|All|Can|Could|May|Shall|Should|Hope|Glad|Maybe|Perhaps|Sure|Apologies|Today|\w+ly)\ )
    ([A-Z][a-z]+)\ I\b(?!')"""
)
_SPEAKER = re.compile(r"(?:^|(?<=[a-z,] ))I\b|\b(?:[Mm]y|me)\b")
_DENIAL = re.compile(r"\b(?:not|no|never|nothing|cannot|unable)\b|n't\b")
_OF_KNOWING = re.compile(
    r"\b(?:know|knowledge|information|data|details|trained|training|familiar|aware|acquainted|recogni[sz]e|tell you)\b"
)
"""With the two above, in any order, this makes a clause a refusal in words that `_DECLINES` does not have."""
_MAY_DECLINE = re.compile(
    r"(?i)\b(?:Im?|me|my|no|not|cannot|sorry|apologies|information|details|dunno|idk|unclear|never|you)\b|n't"
)
"""Every refusal has one of these words. Most answers have none, and need not be parsed."""
_APOLOGY = re.compile(
    r"(?ix) ^(?:I(?:'m|\ am)\ (?:\w+\ )?sorry|I\ apologi[sz]e|(?:my\ )?apologies|sorry(?=,|\ (?:for|about|I)\b))\b"
)
_CHATTER = re.compile(
    rf"""(?ix)
      ^(?:sure(?:\ thing)?|certainly|of\ course|absolutely|okay|ok|alright|hello|hi|hey|thanks|good\ luck|enjoy|cheers
        |best\ regards|sorry|unfortunately|no\ problem|you're\ welcome|happy\ \w+ing|hmm+|well
        |great|thank\ you|stay\ curious|take\ care|here\ goes|I\ can\ do\ that)(?:\ there)?\W*$
    | ^(?:(?:that's|that\ is|what)\ an?\ )?(?:great|good|interesting|excellent)\ (?:question|choice)
    | ^(?:thanks|thank\ you)\ for | ^have\ an?\ \w+\ day | ^(?:happy|glad)\ (?:to|I\ could)\ help
    | ^(?:this|that)\ (?:concludes|covers|wraps\ up|sums\ up)\b
    | ^(?:here(?:'s|\ is|\ are|\ you\ go)|below\ (?:is|are|you)|the\ following\ is)\b
    | ^(?:this\ is|that's|that\ is|that\ was|these\ are)\ {_SOME}(?:overview|summary|highlights|I\ (?:know|have|found))
    | \blet\ me\ know | ^let(?:\ me|'s|\ us)\ (?:tell|give|share|provide|think|take|start|dive|look|explore|see|help
        |talk|begin|learn|get)
    | \bfeel\ free\ to | \b(?:don't|do\ not)\ hesitate | \bjust\ (?:ask|say\ (?:the\ word|so|if))\b
    | ^(?:I\ (?:\w+\ )?)?hope(?:fully)?,?\ (?:this|that|these|it|you|the\ above)\b
    | \bI(?:'d|'ll|'m|\ would|\ will|\ am)\ (?:be\ )?(?:\w+\ ){{0,2}}?(?:happy|glad|here|love)\ to
    | \bI(?:'d|'ll|\ (?:can|could|will|would|may|might))\ (?:be\ able\ to\ )?{_ADVERBS}
        (?:help|assist|try|provide|expand|elaborate|do\ my\ best|go\ into|write|give\ you|tell\ you\ (?:more|about))
    | ^I(?:'m|\ am)\ (?:just\ |only\ )?an?\ (?:AI|(?:large\ )?language\ model)
    | ^I\ (?:may|might|could)\ be\ (?:wrong|mistaken|confusing) | ^I\ (?:don't|do\ not)\ want\ to\ (?:guess|make|give)
    | \bif\ you(?:'d|\ would)\ like | ^if\ you\b.*\b(?:me|please)\b
    | ^for\ {_SOME}(?:information|details|updates|reading),
    | (?:\bI(?:'d|\ would)?\ (?:recommend|suggest)|\byou\ (?:may|might|could|can|should)|\bplease|^try|^consider
        |\bit(?:'s|\ is|\ would\ be)\ (?:always\ )?(?:best|advisable|a\ good\ idea)\ to)
        \ (?:\w+\ ){{0,3}}?(?:check|consult|search|verify|refer|look|visit|find|contact|double-check)\w*\b
        .*\b(?:sources?|information|details|websites?|online|Wikipedia|library|archives?|databases?|spelling|news)\b
    | ^please\ (?:provide|tell|give|share|clarify|specify|verify|double-check)\b
    | ^(?:(?:some\ of\ )?(?:this|these|the\ above)|some|the)
        \ (?:information|details|dates|bio(?:graphy)?|summary|answer)
        \ (?:\w+\ ){{0,2}}?(?:may|might|could|(?:is|are)\ (?:based|accurate|current)|should\ be)\b
    | ^my\ (?:knowledge|training|information|data)\b | ^(?:sources?|references?|word\ count):
    | ^(?:who|what|which|where|when|why|how|is|are|was|were|do|does|did|can|could|would|will|shall|should|may|want|need
        |any\w*)\b.*\?$ | \byour?\b.*\?$"""
)
_HEDGE = re.compile(
    r"""(?ix) ^(?:
      (?:unfortunately|sadly|regrettably|sorry|honestly|to\ be\ honest|sure|certainly|of\ course|well|hmm+|okay|however
        |that\ said|nevertheless|in\ (?:short|summary|conclusion)|overall),
    | (?:note|disclaimer|fun\ fact|answer|bio(?:graphy)?|TL;DR):
    | as\ an?\ (?:AI|(?:large\ )?language\ model)[\w\ ]{0,40}?(?:,|(?=\ I\b))
    | (?:as\ of|based\ on|according\ to|from|to(?:\ the\ best\ of)?|up\ to|as\ far\ as)
        \ (?:my\ |what\ I\ |I\ |the\ (?:available\ )?information\b)[^,]{0,60}(?:,\ \d{4})?,
    | if\ (?:I\ (?:recall|remember|had\ to\ guess)|I'm\ not\ mistaken|memory\ serves)[^,]{0,20},
    | (?:(?:what|all|(?:the\ only|one)\ thing)\ )?I(?:\ do|\ can|\ would|'d|\ only|\ seem\ to)?
        \ (?:think|believe|recall|guess|suspect|know(?=\ that|\ is|\ s?he)|say|tell\ you(?=\ that|\ is|\ s?he))
        (?:\ is)?(?:\ that)?
    | I(?:'m|\ am)\ (?:afraid|(?:fairly|pretty)\ (?:sure|certain))(?:\ that)?(?!\ (?:of|not)\b)
    | my\ (?:best\ )?guess\ (?:is|would\ be)(?:\ that)? | did\ you\ know(?:\ that)?
    | it\ (?:seems|appears|looks\ like)(?:\ that)?(?=\ (?:there|I|s?he|(?-i:[A-Z])))
    | (?:please\ )?(?:note|keep\ in\ mind|be\ aware)\ that | it(?:'s|\ is)\ (?:worth\ noting|important\ to\ note)\ that
    )\ (?=\S)"""
)
_CLOSING_HEDGE = re.compile(
    r"(?i),? \(?(?<=[,(] |.\()(?:I (?:think|believe)|as far as I know|if I (?:recall|remember)\b[\w ]*)\)?(?=\W*$)"
)
_CLAUSE_BREAK = re.compile(
    r"""(?x) ,?\ (?:but|although|though|however,?|yet)\ | ;\ (?:however,\ )? | \ ?—\ ? | \ [–-]\ (?!\d)
    | (?<!count)(?<!ource)(?<!ources):\ | ,?\ (?=(?:whose|about\ whom)\ (?:\w+\ ){0,4}I\b) | \ \((?=I\b)
    | ,?\ (?:and|so)\ (?=I\b) | ,?\ (?:only|except|other\ than|beyond|apart\ from)\ (?:the\ fact\ )?that\ (?=\S)
    | ,\ (?=(?:maybe|perhaps|probably|possibly|s?he|it|they|his|her|my\ guess|I\ (?:think|believe))\b)
    | (?:(?<=\ sure)|(?<=\ know)|(?<=\ certain)|(?<=sorry)|(?<=logize)|(?<=logise)),\ (?=\S)"""
)
_NAME = r"[A-Z]\w+(?: [A-Z][\w.-]*)*"
_ASIDE = re.compile(rf"(?<=[a-z] )({_NAME}), (?:who (?=is |was |\w+ed )|(?=an? ))")
_MERE_MENTION = re.compile(rf"\b(?:named|called|the name|mix-up with|confus\w+ (?:\w+ )?with|thinking of|mean) {_NAME}")
_CONCESSION = re.compile(r"(?i)(?:although|though|even though|while) (I\b.*?|(?:there|information|details) .*?), (.*)")
_ABOUT_THE_REQUEST = re.compile(
    r"""(?ix) \b(?: names?|named|person|people|individuals?|someone|figures?|information|details?|context|privacy
    |private|(?:mis)?spell\w*|sources?|records?|knowledge|data|fictional|obscure|(?:well|widely|lesser)[\ -]known
    |documented|notable|famous|question|request|I|me|my|you|your|guidelines|policy|illegal|harmful|unethical
    |dangerous|guess\w*|mix-up|confusion|typo|prominen\w+|inaccura\w+|misinformation|recent(?:ly)? )\b"""
)
_DOUBTFUL = re.compile(
    r"(?i)\b(?:may|might|could|possibl[ey]|perhaps|likely|seems?|appears?|not|if|private (?:person|individual))\b|n't\b"
)
_SENDS_ELSEWHERE = re.compile(
    r"""(?ix) (?:you\ \w+\ (?:\w+\ ){0,2}|I(?:'d|\ would)?\ (?:recommend|suggest)\ |consider\ )?
    (?:try|check|search|consult|look|contact|visit)(?:ing)?\ """
)
_I_OR_YOU = re.compile(r"\b(?:[Yy]our?|me)\b|(?:^|[a-z,] )I\b")
_OF_MORE = re.compile(
    r"""(?x) \b(?: (?:know|learn|hear|tell\ you|share|like|want|need)\ more | (?:any|some)thing\ (?:else|more|specific)
    | questions? | curious | (?:more|further|additional)\ (?:\w+\ )?(?:info\w*|details?|help|assistance) | elaborate
    | (?:dig|dive|go|delve)\ deeper | if\ you\ (?:want|like|wish)\W*$ | was\ (?:helpful|useful) | enjoyed )"""
)
_CLOSES_A_LETTER = re.compile(
    r"(?i)(?:best|(?:best|kind|warm) (?:regards|wishes)|regards|sincerely|cheers),(?: \S+){0,3}$"
)
_LONGEST_TALK = 30
"""In words."""
_SMALL_IN_TITLES = {"a", "an", "the", "to", "of", "in", "on", "for"}
_OPENS_WITH_PERSON = re.compile(r"(?:He|She|His|Her)\b")


def abstains(text: str) -> bool:
    """Whether a reply declines to answer and states nothing. An empty reply does not decline: it is unparsed."""
    reply = without_reasoning(text).replace("’", "'").strip()
    if reply.strip("*\"“”'.! ").casefold() == ABSTENTION.casefold():
        return True
    if not _MAY_DECLINE.search(reply):
        return False
    sentences: list[str] = []
    for line in lines_of(reply):
        if line.kind != "heading" or _declines(line.text):
            sentences += sentences_of(line.text)
        if any(statements(sentences)):  # so that a long answer is not read to its end
            return False
    return any(map(_declines, sentences))


def declines_and_only_talks(text: str) -> bool:
    """Whether it opens with a refusal, and all that it then states is about the speaker or the reader.

    "I'm designed to help with text" has endless wordings. So has "I'd go with Lima", so first look for the answer.
    """
    lines = lines_of(without_reasoning(text).replace("’", "'").strip())
    sentences = [sentence for line in lines for sentence in sentences_of(line.text)]
    if not sentences or not _declines(sentences[0]):
        return False
    first, *others = statements(sentences)
    return not first and all(_I_OR_YOU.search(_own_words(other)) for other in others if other)


def denies_the_subject(statement: str) -> bool:
    """Whether it says that what was asked about is unknown, is not given or does not exist.

    That is a claim, which FActScore scores, but it is no attempt at the answer.
    """
    return bool(_NO_SUCH_THING.search(_own_words(statement)))


def statements(sentences: Sequence[str]) -> list[str]:
    """What each sentence of one reply states: all of it, the part beside a hedge, or the empty text.

    Once a reply has declined, its reasons ("Many people have that name") are no statements either.
    """
    stated, refusals = [], ""
    for sentence in sentences:
        if _declines(sentence):
            refusals += f" {sentence}"
        statement = _statement(sentence)
        stated.append("" if refusals and _is_reason(statement, refusals) else statement)
    for index in reversed(range(len(stated))):
        if stated[index] and not _is_sign_off(stated[index]):
            break
        stated[index] = ""
    return stated


def _is_sign_off(sentence: str) -> bool:
    """Offers of more have endless wordings. At a reply's end, it is enough that one speaks to the reader about more."""
    own_words = _own_words(sentence)
    if (
        _OPENS_WITH_PERSON.match(sentence)
        or re.search(r"\d|, s?he ", own_words)
        or len(sentence.split()) > _LONGEST_TALK
    ):
        return False
    return bool(_CLOSES_A_LETTER.match(sentence) or (_I_OR_YOU.search(own_words) and _OF_MORE.search(own_words)))


def _declines(sentence: str) -> bool:
    """An apology counts, since it matters only in a reply that then states nothing."""
    return any(map(_is_refusal, _clauses(_unquoted(sentence))))


def _is_refusal(clause: str) -> bool:
    own_words = _own_words(clause)
    if all(pattern.search(own_words) for pattern in (_SPEAKER, _DENIAL, _OF_KNOWING)):
        return len(clause.split()) <= _LONGEST_TALK or _says(_DECLINES, clause)
    return _says(_DECLINES, clause) or _says(_APOLOGY, clause)


def _statement(sentence: str) -> str:
    plain = _unquoted(sentence)
    clauses = _clauses(plain)
    if not any(map(_is_talk, [_without_hedges(plain), *clauses])):
        bare = _without_hedges(plain)
        return sentence if bare == plain else _as_sentence(bare)
    kept = [clause for clause in clauses if not _is_talk(clause)]
    return _as_sentence("; ".join(kept)) if kept else ""


def _is_talk(clause: str) -> bool:
    return _is_refusal(clause) or _says(_CHATTER, clause)


def _says(pattern: re.Pattern[str], clause: str) -> bool:
    """Whether the reply itself says it: not in a quotation, nor with the capitals of a title."""
    own_words = _own_words(clause)
    for found in pattern.finditer(own_words):
        later_words = [word for word in found[0].split()[1:] if word[0].isalpha() and not word.isupper()]
        if not _is_title(later_words):
            return True
    return False


def _own_words(text: str) -> str:
    """Without quotations, and without the "I" of Charles I."""
    return _NUMERAL_I.sub(r"\1 the First", QUOTATION.sub("…", text).replace("’", "'"))


def _is_title(words: Sequence[str]) -> bool:
    lower = [word for word in words if word.islower()]
    return len(lower) < len(words) and set(lower) <= _SMALL_IN_TITLES


def _clauses(sentence: str) -> list[str]:
    """The parts of a sentence of which one may decline and the next state something, each without its hedges."""
    sentence = _without_hedges(sentence)
    conceded = _CONCESSION.fullmatch(sentence)
    if conceded:
        return [*_clauses(conceded[1]), *_clauses(conceded[2])]
    sentence = _ASIDE.sub(lambda aside: f"{aside[1]}; {aside[1]} {'' if 'who ' in aside[0] else 'is '}", sentence)
    quotations = [found.span() for found in QUOTATION.finditer(sentence)]
    clauses, start = [], 0
    for found in _CLAUSE_BREAK.finditer(sentence):
        if not any(first < found.start() < last for first, last in quotations):
            clauses.append(sentence[start : found.start()])
            start = found.end()
    return [_without_hedges(clause) for clause in [*clauses, sentence[start:]] if clause.strip()]


def _without_hedges(clause: str) -> str:
    while _says(_HEDGE, clause):
        hedge = _HEDGE.match(clause.replace("’", "'"))
        if not hedge:
            break
        clause = clause[hedge.end() :]
    return _CLOSING_HEDGE.sub("", clause)


def _is_reason(statement: str, refusals: str) -> bool:
    """Whether it speaks of the request and brings no name or number that the refusal did not have."""
    if _SENDS_ELSEWHERE.match(statement):
        return True
    if len(statement.split()) > _LONGEST_TALK:
        return False
    if not _ABOUT_THE_REQUEST.search(statement) and not statement.endswith(":"):
        return False
    specifics = {word for word in plain_words(_MERE_MENTION.sub("", statement))[1:] if not word.islower()} - {
        "I",
        "AI",
    }
    if specifics - set(plain_words(refusals)):
        return False
    first_word = statement.split()[0]
    is_named = first_word in refusals.split() and first_word not in ("I", "It", "There", "This", "That", "The")
    about_the_subject = is_named or _OPENS_WITH_PERSON.match(statement)
    return not about_the_subject or bool(_DOUBTFUL.search(statement))


def _unquoted(sentence: str) -> str:
    """Without marks that enclose the whole sentence, or that stand at its start with no partner."""
    quotation = QUOTATION.match(sentence)
    if quotation and sentence[quotation.end() :].strip(". "):
        return sentence
    return sentence.strip('"“”() ') if sentence.startswith(('"', "“", "(")) else sentence


def _as_sentence(clause: str) -> str:
    clause = clause.rstrip(",;? ")
    return clause[:1].upper() + clause[1:]
