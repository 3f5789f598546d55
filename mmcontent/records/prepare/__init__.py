"""Small benchmarks, each cut by a fixed rule from a copy of a public data set. data/README.md has the rules."""

from mmcontent.records.prepare.general import art, objects, pacs, places, shape16
from mmcontent.records.prepare.identity import belongings, eth80, grocery, grozi, lions
from mmcontent.records.prepare.traffic import roads, signs

SELECTIONS = {
    select.__name__: select
    for select in (grocery, signs, roads, grozi, belongings, eth80, lions, objects, places, pacs, shape16, art)
}
