"""The closed classes of English words that the caption rules look for, as regular expressions."""

import re

ARTICLE = r"(?:an?|the)\s+"
DETERMINER = r"(?:an?|the|his|her|their|its|my|our|your|some|several|many|two|three|four|five)"
PREPOSITION = r"(?:on|in|at|under|against|with|from|by|near|as|during|before|inside|outside)\s+"
PLACING = r"(?:on|in|at|against|under|during|inside|outside)"
RELATION = (
    r"(?:in front of|next to|on top of|before|behind|beside|besides|near|by|over|above|below|between|among|onto|into"
    rf"|through|across|along|around|{PLACING})"
)
# Relations that put another thing beside the object. They seldom describe a design on it.
BESIDE = r"(?:in front of|in between|next to|close to|on top of|atop|behind|besides?|near|among|amid)"
# Verbs of posture and motion. An open class would take "a wedding ring on a table" for a wedding.
VERB = (
    r"(?:sits?|sitting|stands?|standing|lies|lying|lays?|laying|rests?|resting|hangs?|hanging|leans?|leaning|runs?"
    r"|running|walks?|walking|jumps?|jumping|leaps?|leaping|plays?|playing|sleeps?|sleeping|looks?|looking|swims?"
    r"|swimming|flies|flying|floats?|floating|climbs?|climbing|grazes?|grazing|driving|hiding|posing|peeking"
    r"|placed|parked|perched|seated|tucked|propped|displayed|nestled|hidden|surrounded|held)"
)
COLOUR_WORDS = re.compile(
    r"\b(red|orange|yellow|green|blue|purple|violet|pink|brown|beige|black|white|gr[ae]y|navy|teal"
    r"|turquoise|maroon|gold(en)?|silver)\b"
)
# What follows these may describe a design on the object, as in "a mug with a lighthouse on a beach".
DEPICTS = re.compile(
    rf"\b(?:with\s+{DETERMINER}|show\w*|featur\w+|depict\w+|(?:poster|print|painting|drawing|picture|photo)s?\s+of)\b",
    re.IGNORECASE,
)
# What follows these is a meaning or an inscription, as in "the sign for priority at the next junction".
MEANS = re.compile(r"\b(?:for|saying|says|reading|reads|meaning|warning of|titled|called|labell?ed)\b|[:\"“]")
FUNCTION_WORDS = {
    "a", "an", "the", "this", "that", "which", "who", "it", "its", "there", "here", "is", "are", "was", "were",
    "be", "being", "has", "have", "having", "with", "of", "and", "s",
}  # fmt: skip


def word_set(text: str) -> set[str]:
    """The distinct words of a text, in lower case."""
    return set(re.findall(r"\w+", text.casefold()))


def without_article(phrase: str) -> str:
    return re.sub(rf"^{ARTICLE}", "", phrase, flags=re.IGNORECASE)


def with_article(noun: str) -> str:
    """A class name as a caption: "an apple" for "apple"."""
    article = "an" if noun[0].lower() in "aeiou" else "a"
    return f"{article} {noun.replace('_', ' ')}"
