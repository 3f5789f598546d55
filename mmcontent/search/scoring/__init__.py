"""Scoring queries against a gallery with all that is known of it: pictures, captions, variants and patches."""

from mmcontent.search.scoring.composed import compose_query
from mmcontent.search.scoring.descriptors import Descriptors
from mmcontent.search.scoring.scorer import SCORINGS, Candidates, Scorer, require_scoring

__all__ = ["SCORINGS", "Candidates", "Descriptors", "Scorer", "compose_query", "require_scoring"]
