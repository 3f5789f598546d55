"""What `mmcontent check` reports: counts, what would be skipped, and labels that contradict each other."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from mmcontent.records.survey import Survey

FORMAT = 1


def check(survey: Survey) -> dict[str, Any]:
    records = survey.records
    owners = _groups((record.instance, record.label) for record in records if record.label)
    return {
        "format": FORMAT,
        "records": len(records),
        "images": len({record.image for record in records}),
        "instances": len({record.instance for record in records}),
        "classes": len({record.label for record in records if record.label}),
        "domains": len({record.domain for record in records if record.domain}),
        "captioned": len({record.image for record in records if record.caption}),
        "masked": len({record.image for record in records if record.mask}),
        "skipped": [
            {"image": str(skip.record.image), "where": skip.record.origin, "reason": skip.reason}
            for skip in survey.skipped
        ],
        "warnings": [
            *(
                f"The instances {', '.join(names)} share a picture. Training will not push them apart; "
                "give them one id if they are one thing."
                for names in survey.twins()
            ),
            *(
                f"The instance {instance} is in the classes {', '.join(sorted(labels))}. "
                "If these are different things, give each its own id."
                for instance, labels in owners.items()
                if len(labels) > 1
            ),
        ],
    }


def _groups(pairs: Iterable[tuple[str, str]]) -> dict[str, set[str]]:
    groups = defaultdict(set)
    for key, value in pairs:
        groups[key].add(value)
    return groups
