# Few and gentle edits for recipes/tiny.yaml, whose model sees 32 pixels a side.
properties:
  pose:
    - {effect: tilted}
    - {effect: far}
  background:
    - {effect: wall, words: in a room}
    - {effect: cloth, words: on fabric}
    - {effect: shelves, words: on a shelf}
  clutter:
    - {effect: scattered}
